"""Interpolators whose arrays are on a server. Each call sends their state along, as handles."""

import inspect
from typing import Any, ClassVar

import numpy as np
from scipy import interpolate

from teletensor._compound import Compound
from teletensor._handles.apply import as_whole, find_target, upload
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor.scipy import _fetching
from teletensor.scipy._shapes import as_array, of_rank, scalar, spec_of
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.packs import arguments
from teletensor_protocol.specs import Spec

FLOAT = dtypes.FLOAT64
VECTOR = of_rank(1, FLOAT)
_FAMILIES: dict[str, type["Interpolator"]] = {}


def widened(dtype: Any) -> Any:
    """Coefficients have double precision."""
    return None if dtype is None else dtypes.COMPLEX128 if dtype.kind == "c" else FLOAT


def _spliced(points: Any, others: Any, axis: int, dtype: Any) -> Spec:
    """The values at some points, whose axes come before that one of the others."""
    if points is None or others is None:
        return specs.dense(None, dtype)
    end = axis + len(points)
    order = (*range(axis, end), *range(axis), *range(end, len(points) + len(others)))
    shape = (*others[:axis], *points, *others[axis:])
    return specs.dense(shape, dtype, order if len(order) == len(shape) else None)


def _after(x: Any, count: int) -> Any:
    shape = spec_of(x).shape
    return None if shape is None else shape[count:]


class Interpolator(Compound, kind="interpolator"):
    """It has the attributes of SciPy's class `_name`, of which `_fields` are sent."""

    _sends_its_state = True  # so a traced function has to watch all of it
    _family: ClassVar[str]
    _fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, family: str, fields: str) -> None:
        cls._family, cls._fields = family, tuple(fields.split())
        _FAMILIES[family] = cls

    def __init__(self, name: str, **attributes: Any) -> None:
        self._name = name
        vars(self).update(attributes)

    @classmethod
    def _of(cls, name: str, local: Any) -> "Interpolator":
        """With the state of one of SciPy's own."""
        return cls(name, **{field: getattr(local, field) for field in cls._fields})

    def _state(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self._fields}

    def _run(self, operation: str, results: Any, /, **given: Any) -> Any:
        op = f"scipy.interpolate.{self._family}_{operation}"
        return calling.call(op, (self._state(), given), {}, results)

    def _with(self, **changes: Any) -> Any:
        return type(self)(self._name, **{**{x: getattr(self, x) for x in self._fields}, **changes})

    def __getattr__(self, name: str) -> Any:
        original = getattr(interpolate, vars(self).get("_name", ""), None)
        member: Any = None if name.startswith("_") else getattr(original, name, None)
        if inspect.ismethod(member):  # of the class, such as `design_matrix`
            return _fetching.wrap(member)
        if callable(member):
            raise UnsupportedError(
                f"{self._name}.{name} does not run on the server: build the interpolator from "
                "resolve() of its arrays"
            )
        raise AttributeError(f"an interpolator on a server has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self._name} on a server>"

    def _parts(self) -> dict[str, Any]:
        arrays: list[Any] = []

        def as_input(x: Any) -> arguments.Input:
            arrays.append(x)
            return arguments.Input(len(arrays) - 1)

        text = arguments.write((), vars(self), as_input)
        target = find_target(arrays)
        handles = [
            x if isinstance(x, TensorHandle) else as_whole(upload(x, target)) for x in arrays
        ]
        return {"family": self._family, "attributes": text, "arrays": handles}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> "Interpolator":
        _, attributes = arguments.read(parts["attributes"], parts["arrays"])
        return _FAMILIES[parts["family"]](attributes.pop("_name"), **attributes)


class Polynomial(Interpolator, family="polynomial", fields="c x extrapolate axis"):
    c: Any
    x: Any

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "basis": "bernstein" if self._name == "BPoly" else "power"}

    def _dtype(self) -> Any:
        return widened(spec_of(self.c).dtype)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        x = as_array(x)
        values = _spliced(spec_of(x).shape, _after(self.c, 2), self.axis, self._dtype())
        return self._run("call", values, x=x, nu=nu, extrapolate=extrapolate)

    def _derived(self, nu: int) -> Any:
        """The derivative of that order, or with a negative one the antiderivative."""
        shape, nu = spec_of(self.c).shape, int(nu)
        order = shape and shape[0] and max(shape[0] - nu, 1)
        c = specs.dense(shape and (order, *shape[1:]), self._dtype())
        x = specs.dense(spec_of(self.x).shape, FLOAT)
        c, x = self._run("derivative" if nu >= 0 else "antiderivative", (c, x), nu=abs(nu))
        is_cut = nu < 0 and isinstance(self.extrapolate, str)
        return self._with(c=c, x=x, extrapolate=False if is_cut else self.extrapolate)

    def derivative(self, nu: Any = 1) -> Any:
        return self._derived(nu)

    def antiderivative(self, nu: Any = 1) -> Any:
        return self._derived(-nu)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        result = specs.dense(_after(self.c, 2), self._dtype())
        return self._run("integrate", result, a=a, b=b, extrapolate=extrapolate)

    def solve(self, y: Any = 0.0, discontinuity: Any = True, extrapolate: Any = None) -> Any:
        if self.c.ndim > 2:
            roots = np.empty(self.c.shape[2:], object)
            for index in np.ndindex(roots.shape):
                column = self._with(c=self.c[(..., *index)], axis=0)
                roots[(*index, ...)].fill(column.solve(y, discontinuity, extrapolate))
            return roots
        return self._run("solve", VECTOR, y=y, discontinuity=discontinuity, extrapolate=extrapolate)

    def roots(self, discontinuity: Any = True, extrapolate: Any = None) -> Any:
        return self.solve(0, discontinuity, extrapolate)

    def extend(self, c: Any, x: Any) -> None:
        if self._name == "Akima1DInterpolator":
            raise UnsupportedError("extending an Akima interpolator is not implemented")
        shape = spec_of(self.c).shape
        extended = specs.dense(shape and (None, None, *shape[2:]), None)
        self.c, self.x = self._run("extend", (extended, VECTOR), c=as_array(c), x=as_array(x))


class Spline(Interpolator, family="bspline", fields="t c k extrapolate axis"):
    @property
    def tck(self) -> tuple[Any, Any, int]:
        return self.t, self.c, self.k

    def _dtype(self) -> Any:
        return widened(spec_of(self.c).dtype)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        x = as_array(x)
        values = _spliced(spec_of(x).shape, _after(self.c, 1), self.axis, self._dtype())
        return self._run("call", values, x=x, nu=nu, extrapolate=extrapolate)

    def _changed(self, operation: str, k: int, **given: Any) -> Any:
        others, dtype = _after(self.c, 1), FLOAT if self._dtype() is FLOAT else None
        c = specs.dense(None if others is None else (None, *others), dtype)
        t, c = self._run(operation, (VECTOR, c), **given)
        return self._with(t=t, c=c, k=k)

    def derivative(self, nu: Any = 1) -> Any:
        return self._changed("derivative", self.k - int(nu), nu=int(nu))

    def antiderivative(self, nu: Any = 1) -> Any:
        result = self._changed("antiderivative", self.k + int(nu), nu=int(nu))
        if isinstance(self.extrapolate, str):
            result.extrapolate = False
        return result

    def insert_knot(self, x: Any, m: Any = 1) -> Any:
        return self._changed("insert_knot", self.k, x=x, m=m)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        # FITPACK, which takes some of the cases, gives a float.
        dtype = FLOAT if self._dtype() is FLOAT else None
        result = specs.dense(_after(self.c, 1), dtype)
        return self._run("integrate", result, a=a, b=b, extrapolate=extrapolate)


def _at_points(xi: Any, rank: int, others: Any, dtype: Any) -> Spec:
    """The values at points whose coordinates are along the last axis."""
    shape = None if isinstance(xi, tuple) else spec_of(xi).shape
    if isinstance(xi, tuple) and len(xi) == rank > 1:
        shapes = [spec_of(x).shape for x in xi]
        shape = (*shapes[0], rank) if shapes[0] and all(x == shapes[0] for x in shapes) else None
    if others is None or shape is None or len(shape) < 2 or None in shape:
        return specs.dense(None, dtype)
    return specs.dense((*shape[:-1], *others), None if others else dtype)


class TensorSpline(Interpolator, family="tensor", fields="t c k extrapolate"):
    def __call__(self, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
        xi, rank = as_array(xi), len(self.k)
        values = _at_points(xi, rank, _after(self.c, rank), widened(spec_of(self.c).dtype))
        return self._run("call", values, xi=xi, nu=nu, extrapolate=extrapolate)

    def derivative(self, nu: Any) -> Any:
        nu = [int(n) for n in nu]
        t, c = self._run("derivative", ((VECTOR,) * len(self.k), of_rank(self.c.ndim)), nu=nu)
        return self._with(
            t=t, c=c, k=tuple(max(k - n, 0) for k, n in zip(self.k, nu, strict=False))
        )


class Univariate(Interpolator, family="univariate", fields="_t _c _k ext"):
    _residual: Any = None
    _recipe: Any = None  # the arguments of its fit, and the smoothing factors that were set since

    @classmethod
    def _of(cls, name: str, local: Any) -> Interpolator:
        t, c, k = local._eval_args
        return cls(name, _t=t, _c=c, _k=k, ext=local.ext)

    def _state(self) -> dict[str, Any]:
        return {field.lstrip("_"): x for field, x in super()._state().items()}

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Any:
        shape = spec_of(x := as_array(x)).shape
        is_plain = shape is not None and 0 not in shape and (len(shape) < 2 or None not in shape)
        return self._run(
            "call", specs.dense(shape if is_plain else None, FLOAT), x=x, nu=nu, ext=ext
        )

    def get_knots(self) -> Any:
        return self._t[self._k : -self._k or None]

    def get_coeffs(self) -> Any:
        return self._c[: -self._k - 1]

    def get_residual(self) -> Any:
        return self._residual

    def integral(self, a: Any, b: Any) -> Any:
        return self._run("integral", scalar(FLOAT), a=a, b=b)

    def derivatives(self, x: Any) -> Any:
        if (x := as_array(x)).size > 1:
            return [self.derivatives(x[i]) for i in range(len(x))]
        return self._run("derivatives", specs.dense((self._k + 1,), FLOAT), x=x)

    def roots(self) -> Any:
        return self._run("roots", VECTOR)

    def _derived(self, operation: str, n: int, k: int, ext: int) -> Any:
        t, c = self._run(operation, (VECTOR, VECTOR), n=n)
        return Univariate("UnivariateSpline", _t=t, _c=c, _k=k, ext=ext)

    def derivative(self, n: Any = 1) -> Any:
        # A constant extension has a derivative of zero.
        return self._derived(
            "derivative", int(n), self._k - int(n), 1 if self.ext == 3 else self.ext
        )

    def antiderivative(self, n: Any = 1) -> Any:
        return self._derived("antiderivative", int(n), self._k + int(n), self.ext)

    def set_smoothing_factor(self, s: Any) -> None:
        if self._recipe is None:
            raise UnsupportedError("only a spline that was fitted to data has a smoothing factor")
        given, factors = self._recipe
        self._smooth(given, [*factors, s])

    def _smooth(self, given: dict[str, Any], factors: list[Any]) -> None:
        op, results = "scipy.interpolate.UnivariateSpline", (VECTOR, VECTOR, scalar(FLOAT))
        self._t, self._c, self._residual = calling.call(op, (given, factors), {}, results)
        self._recipe = given, factors


class Bivariate(Interpolator, family="bivariate", fields="tck degrees"):
    def __call__(self, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
        x, y = as_array(x), as_array(y)
        shapes = spec_of(x).shape, spec_of(y).shape
        if not grid:
            is_same = shapes[0] == shapes[1] and None not in (shapes[0] or ())
            values = specs.dense(shapes[0] if is_same else None, FLOAT)
        else:
            are_vectors = [shape is not None and len(shape) < 2 for shape in shapes]
            lengths = [
                (*s, 1)[0] if ok else None for s, ok in zip(shapes, are_vectors, strict=True)
            ]
            values = specs.dense(tuple(lengths), FLOAT)
        return self._run("call", values, x=x, y=y, dx=dx, dy=dy, grid=bool(grid))

    def ev(self, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)

    def get_knots(self) -> Any:
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        return self.tck[2]

    def get_residual(self) -> Any:
        return self.fp

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
        return self._run("integral", scalar(FLOAT), xa=xa, xb=xb, ya=ya, yb=yb)

    def partial_derivative(self, dx: Any, dy: Any) -> Any:
        (kx, ky), dx, dy = self.degrees, int(dx), int(dy)
        if dx == dy == 0:
            return self
        tck = self._run("partial_derivative", (VECTOR,) * 3, dx=dx, dy=dy)
        return Bivariate("BivariateSpline", tck=tck, degrees=(kx - dx, ky - dy))


def _coefficients(spline: Any) -> Any:
    return None if spline is None else {"t": spline.t, "c": spline.c, "k": spline.k}


class Grid(
    Interpolator, family="grid", fields="_points _values method bounds_error fill_value _fit"
):
    """It keeps the caller's own values, and so sees a write into them, as SciPy's does."""

    @classmethod
    def _of(cls, name: str, local: Any) -> Interpolator:
        settings = {
            field: getattr(local, field) for field in ("method", "bounds_error", "fill_value")
        }
        fit = _coefficients(getattr(local, "_spline", None))
        (first, *rest), values = local.grid, local.values
        if values.dtype.kind in "biu":  # SciPy keeps integers only where it has turned an axis
            first, values = first[::-1], values[::-1]
        return cls(name, _points=(first, *rest), _values=values, _fit=fit, **settings)

    def _state(self) -> dict[str, Any]:
        state = {field.lstrip("_"): x for field, x in super()._state().items()}
        state["spline"] = state.pop("fit")
        return state

    def _flipped(self, values: Any) -> Any:
        """SciPy turns the axes that descend. Learning which those are may wait."""
        axes = tuple(i for i, x in enumerate(self._points) if x[0] > x[-1])
        return np.flip(values, axes) if axes else values

    @property
    def values(self) -> Any:
        return self._flipped(self._values)

    @values.setter
    def values(self, values: Any) -> None:
        self._values = self._flipped(as_array(values))

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        xi = tuple(map(as_array, xi)) if isinstance(xi, tuple) else as_array(xi)
        result = grid_values(self._points, self._values, xi)
        return self._run("call", result, xi=xi, method=method, nu=nu)


def grid_values(points: Any, values: Any, xi: Any) -> Spec:
    dtype = FLOAT if spec_of(values).dtype is FLOAT else None
    return _at_points(xi, len(points), _after(values, len(points)), dtype)


class Line(Interpolator, family="line", fields="x y _kind_given axis bounds_error fill_value _fit"):
    @classmethod
    def _of(cls, name: str, local: Any) -> Interpolator:
        state = {field: getattr(local, field) for field in cls._fields if field[0] != "_"}
        fit = _coefficients(getattr(local, "_spline", None))
        return cls(name, _kind_given=local._kind, _fit=fit, **state)

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["kind"], state["spline"] = state.pop("_kind_given"), state.pop("_fit")
        if isinstance(self.fill_value, str):  # "extrapolate", which may have been set since
            state["bounds_error"] = False
        return state

    def __call__(self, x: Any) -> Any:
        points, y = spec_of(x := as_array(x)), spec_of(self.y)
        others = y.shape and (*y.shape[: self.axis], *y.shape[self.axis + 1 :])
        is_real = all(
            z is not None and z.kind != "c" for z in (points.dtype, spec_of(self.x).dtype)
        )
        dtype = FLOAT if y.dtype is FLOAT and is_real and others == () else None
        return self._run("call", _spliced(points.shape, others, self.axis, dtype), x=x)
