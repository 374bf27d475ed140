document.getElementById("filter").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const finding of document.querySelectorAll(".finding")) {
    const text = finding.firstElementChild.textContent.toLowerCase();
    finding.hidden = !words.every((word) => text.includes(word));
  }
});

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy button")) {
    // The selection stays, so it can be copied by hand where the clipboard is closed to pages.
    const text = event.target.previousElementSibling;
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).then(() => (event.target.textContent = "Copied"));
  }
  if (event.target.matches(".grid a")) {
    document.getElementById(event.target.hash.slice(1)).open = true;
  }
});
