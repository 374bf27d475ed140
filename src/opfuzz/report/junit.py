"""A run as JUnit XML: a suite for each target, and a test for each cell."""

from xml.etree import ElementTree

from opfuzz.campaign.results import CellResult, Results, full_text
from opfuzz.render import printable


def junit_xml(results: Results) -> str:
    root = ElementTree.Element("testsuites", name="opfuzz", time=f"{results.seconds:.3f}")
    suites: dict[str, ElementTree.Element] = {}
    for cell, result in results.cells.items():
        if cell.target not in suites:
            suites[cell.target] = ElementTree.SubElement(
                root, "testsuite", name=printable(cell.target)
            )
        names = {"classname": printable(f"{cell.target}.{cell.op}"), "name": cell.property}
        test = ElementTree.SubElement(
            suites[cell.target], "testcase", names, time=f"{result.spent:.3f}"
        )
        _add_outcome(test, result, results)
    for element in (root, *suites.values()):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        for attribute, tag in tags.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _add_outcome(test: ElementTree.Element, result: CellResult, results: Results) -> None:
    cell = result.cell
    if result.status == "failed":
        texts = [
            printable(full_text(finding))
            for finding in results.new_findings
            if (finding.stored.case.op, finding.stored.target) == (cell.op, cell.target)
            and cell.property in finding.properties
        ]
        text = "\n\n".join(texts)
        ElementTree.SubElement(test, "failure", message=text.partition("\n")[0]).text = text
    elif result.status != "passed":
        tag = "error" if result.reason in results.errors else "skipped"
        message = printable(f"{result.status}: {result.reason}".removesuffix(": "))
        ElementTree.SubElement(test, tag, message=message)
