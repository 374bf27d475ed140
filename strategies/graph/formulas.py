"""The left sides of rules of algebra, which compilers rewrite under some condition.

x, y and z are inputs and p and q positive ones; c and k are constants, n is a number and m a mask.
A function is a step, with attributes drawn afresh, or else an op.
"""

import ast
from functools import cache

import numpy as np

from opfuzz.core.dtypes import Shape, cast, is_float
from opfuzz.core.errors import require
from opfuzz.references.graph.nodes import Operand
from opfuzz.strategies.graph import steps
from opfuzz.strategies.graph.draft import Draft

_OF_FLOATS = """
sqrt(x*x); sqrt(x**2); (x**2)**0.5; (p**n)**n; (x**2)**1.5; sqrt(p)*sqrt(p); sqrt(p*q); rsqrt(x*x)
exp(log(p)); log(exp(x)); exp(x)*exp(y); exp(x)/exp(y); exp(x)**n; log(x*x); log(x**2); log(x*x*p)
log(p)-log(q); log(1+p); exp(x)-1; 1/(1/x); 1/x*y; n/x*y; x/(y/z); x/y/z; x/sqrt(p); 1/sqrt(p)
x/z+y/z; z/x+z/y; x/c/k; x*c/k; c/(x*k); x*y/y; x/c; 0/x; x/x; x**n*x; sin(-x); tanh(-x)
atan2(x,c); atan2(-x,y); sigmoid(-x); 1-sigmoid(x); x*sigmoid(y); softmax(x+c); softmax(x*c)
softmax(x-max(x)); log(softmax(x)); exp(log_softmax(x)); softmax(transpose(x)); argmax(softmax(x))
argmax(exp(x)); max(exp(x)); max(1/x); mean(mean(x)); mean(pad(x)); mean(x*c); mean(concat(x))
sum(x)/n; mean(x*x)-mean(x)**2; x-mean(x); x/sum(p); exp(pad(x)); sigmoid(where(m,x,0))
back(truncated(x)); back(truncated(x)); back(truncated(x*c)); truncated(x)+truncated(y)
"""
_OF_NUMBERS = """
-(-x); -(x-y); x-(-y); -x*-y; 0-x; n-x; abs(-x); abs(x*x); abs(x*y); abs(x)*x; abs(x-y); abs(x*c)
x*y+x*z; x*y-z*x; x*c+y*c; x*c+x*k; (x+c)*k; x*c+k; x+c+k; x-c-k; c-(x+k); c-x-k; c-(k-x); x*c*k
x+y-y; x-(x-y); x-(y+z); x-(y-z); (x-y)+(y-x); (x-y)*(y-x); x+x+x; x*0; x-x; x*1; x+0; x**1
x+zeros(x); x+zeros(x); x*ones(x); x*ones(x)
x*zeros(x); x//n*n; x*n//n; x//n//n; x%n%n; (x+n)//n; x//2; x%4; -x//n
x-x//n*n; clamp(relu(x)); clamp(relu(x)); relu(clamp(x)); clamp(clamp(x)); relu(relu(x)-c)
maximum(minimum(x,c),k); minimum(maximum(x,c),k); maximum(maximum(x,c),k); maximum(x,c)+k
relu(x*c); relu(x)*c; relu(-x); relu(x+c); clamp(x*c); -maximum(-x,-y); maximum(x*c,y*c)
maximum(x,-x); maximum(x,x*c); relu(x)+relu(y); max(x*c); max(-x); max(abs(x)); max(pad(x))
max(max(x)); argmax(-x); argmax(x*c); argmax(relu(x)); argmax(flip(x)); argmax(transpose(x))
sum(x*c); sum(x+c); sum(x)*c; sum(broadcast(x)); sum(sum(x)); sum(transpose(x)); sum(concat(x))
sum(reshape(x)); sum(x)+sum(x); sum(x*y); cumsum(flip(x)); flip(cumsum(flip(x))); x*c<k; x+c<k
-x<y; x-y<0; ~(x<y); ~(x==y); (x<y)|(x==y); (x<y)&(y<z); (x<y)^(y<x); (x<c)&(k<x); x==x; ~(m&(x<y))
m^(x<y)^m; where(~m,x,y); where(~(x<y),x,y); where(m,where(m,x,y),z); where(x<y,x,y); where(x<y,y,x)
where(x<0,-x,x); where(x<c,k,x); where(x==y,x,z); where(m,x,0)+y; where(m,x+c,x); back(cast(x))
cast(cast(x)); cast(x+y); cast(x)*c; cast(-x); cast(x)<n; bitcast(bitcast(x)); back(x<y)*z
transpose(x)+transpose(y); transpose(transpose(x)); transpose(transpose(x)); transpose(x+c)
transpose(transpose(x)+c); transpose(matmul(x)); matmul(transpose(x)); reshape(x+c); reshape(x)+c
reshape(transpose(x)); transpose(reshape(x)); reshape(reshape(x)); reshape(broadcast(x))
cut(cut(x)); cut(cut(x)); cut(concat(x)); cut(pad(x)); cut(flip(x)); cut(transpose(x))
cut(broadcast(x)); cut(x+c); cut(scatter(x)); cut(put(x)); cut(cumsum(x))
pad(pad(x)); pad(cut(x)); pad(x)+c
flip(flip(x)); flip(x)+x; flip(concat(x)); concat(concat(x)); concat(cut(x)); gather(gather(x))
gather(x+c); window(window(x)); matmul(x)*c; matmul(x)*c; matmul(x)+c; matmul(x*c); matmul(x+c)
matmul(matmul(x)); matmul(x)+matmul(x); relu(matmul(x)+c); sum(matmul(x)); clone(x)*c
"""
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.Lt: "less",
    ast.Eq: "equal",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.BitXor: "logical_xor",
    ast.USub: "negative",
    ast.Invert: "logical_not",
}
_STEPS = (
    *(steps.clamp, steps.cast, steps.bitcast, steps.transpose, steps.reshape, steps.cut, steps.pad),
    *(steps.flip, steps.broadcast, steps.concat, steps.gather, steps.put, steps.scatter),
    *(steps.matmul, steps.window),
)


@cache
def _formulas(of_floats: bool) -> list[ast.expr]:
    texts = (_OF_NUMBERS + _OF_FLOATS * of_floats).replace("\n", ";").split(";")
    return [ast.parse(text.strip(), mode="eval").body for text in texts if text]


def formula(d: Draft, shape: Shape | None = None) -> str:
    return str(
        _Formula(d, shape or d.shape(1, 2, 2, 2, 2, 3, 3)).of(d.pick(_formulas(is_float(d.dtype))))
    )


class _Formula:
    def __init__(self, d: Draft, shape: Shape) -> None:
        self._d, self._shape, self._names = d, shape, dict[str, str]()
        self._last = self._shape, d.dtype
        """The form of the latest result, which a constant must fit."""

    def of(self, tree: ast.expr) -> Operand:
        match tree:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name):
                return self._named(name)
            case ast.UnaryOp(op, operand):
                result = self._d.add(_OPERATORS[type(op)], self.of(operand))
            case ast.BinOp(left, op, right):
                result = self._d.add(_OPERATORS[type(op)], self.of(left), self.of(right))
            case ast.Compare(left, [test], [right]):
                result = self._d.add(_OPERATORS[type(test)], self.of(left), self.of(right))
            case ast.Call(ast.Name(name), arguments):
                result = self._called(name, list(map(self.of, arguments)))
        if (value := self._d[result]).dtype != "bool":
            self._last = value.shape, value.dtype
        return result

    def _named(self, name: str) -> Operand:
        d, (shape, dtype) = self._d, self._last
        if name == "n":
            return d.pick((2, 3, 4, -2, -3, *(0.5, -1, 1.5) * is_float(dtype)))
        if name in "ck" and name not in self._names:
            column = (*shape[-2:-1], 1) if len(shape) > 1 else shape
            shape = d.pick(((), shape[-1:], column, d.near(shape), d.larger(shape)))
            uniform = cast(np.full(shape, d.number(dtype) or -2), dtype)
            is_uniform = d.chance(0.3)
            made = d.tensor(uniform, True) if is_uniform else d.input(shape, dtype, constant=True)
            self._names[name] = made
        elif name not in self._names:
            shape = self._shape if name in "xp" or d.chance(0.8) else d.near(self._shape)
            self._names[name] = d.input(shape, "bool" * (name == "m"), positive=name in "pq")
        return self._names[name]

    def _called(self, name: str, operands: list[Operand]) -> str:
        d, x = self._d, str(operands[0])
        if step := next((step for step in _STEPS if step.__name__ == name), None):
            return step(d, x)
        if name in ("back", "truncated"):
            narrow = [t for t in ("int32", "int64", "int8") if t in d.abilities.dtypes]
            require(narrow, "the target has no integers")
            return d.add("cast", x, dtype=d.dtype if name == "back" else d.pick(narrow))
        if name in ("zeros", "ones"):
            return d.uniform(
                int(name == "ones"), d.pick((d.near, d.larger))(d[x].shape), d[x].dtype
            )
        if name not in ("sum", "mean", "max", "argmax", "cumsum", "softmax", "log_softmax"):
            return d.add(name, *operands)
        keeps = {"keepdims": d.chance(0.6)} if name in ("sum", "mean", "max") else {}
        return d.add(name, x, axis=d.axis(x), **keeps)
