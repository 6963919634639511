"""The call path: a CPython builtin that checks its arguments, allocates the results and runs a kernel.

It is compiled once for all kernels, and learns about each from a table. Where the fields of Python's and NumPy's
objects lie is found by looking at samples; if they are not as expected, callers fall back on `Executable.bind`.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np

from gradix.backend import ArrayType, CallPlan, storage
from gradix_cpu import llvm, result_memory

_MOST_BUFFERS = 8192  # Their addresses go on the stack.
_RECYCLED_BYTES = 512  # Up to this size, making a result's ndarray takes longer than filling it.
_METH_FASTCALL = 0x80
_OWNED_AND_WRITEABLE = 0x0004 | 0x0400
_NUMPY_ABI = 0x02000000
_NUMPY_API = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyDataMem_SetHandler": 304}  # Places in its table.
_CAPSULE_NAME = b"mem_handler"


def _record(name: str, /, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


_Result = _record(
    "_Result",
    dtype=py_object,
    rank=c_int64,
    shape=POINTER(c_int64),
    bytes=c_int64,
    handler=c_void_p,  # Null for NumPy's own.
    recent=py_object,  # For a small result, a list of the last two ndarrays that were made for it; otherwise None.
    alias=c_int64,  # The argument that the kernel overwrites with this result, or -1.
    same_type=c_int64,  # Whether that argument's array can serve as the result's.
)
_Output = _record("_Output", aval=py_object, position=c_int64)
_SECTIONS = {
    "parameters": py_object,
    "constants": py_object,
    "donated": c_int64,
    "results": _Result,
    "outputs": _Output,
}
_Plan = _record(
    "_Plan",
    entry=c_void_p,
    array_type=py_object,
    aval_offset=c_int64,
    buffer_offset=c_int64,
    check=py_object,
    **{name: POINTER(item) for name, item in _SECTIONS.items()},
    **{f"{name}_count": c_int64 for name in _SECTIONS},
)
_Method = _record("_Method", name=c_char_p, function=c_void_p, flags=c_int, doc=c_char_p)


class _Layout(NamedTuple):
    """Offsets in bytes: of any object's type, and of an ndarray's fields. The reference count comes first."""

    type: int
    data: int
    flags: int


def _offset(sample: object, value: int, field: Any = c_void_p) -> int:
    """Where `value` lies in `sample`. Raises ValueError unless that is at exactly one place."""
    step = ctypes.sizeof(field)
    places = range(0, type(sample).__basicsize__ - step + 1, step)
    (offset,) = [place for place in places if field.from_address(id(sample) + place).value == value]
    return offset


def _find_layout() -> _Layout:
    sample = np.empty(3)
    count, holders = ctypes.c_ssize_t.from_address(id(sample)), [sample] * 3
    counts_references = count.value == 1 + len(holders)
    if not counts_references or ctypes.sizeof(c_void_p) != 8:
        raise ValueError("This is not a 64-bit CPython with a GIL.")
    data, flags = sample.__array_interface__["data"][0], sample.flags.num
    return _Layout(_offset(sample, id(np.ndarray)), _offset(sample, data), _offset(sample, flags, c_int))


@functools.cache
def _slot_offsets(array_type: type) -> dict[str, int]:
    aval, buffer = object(), object()
    sample = array_type(aval, buffer)
    return {"aval_offset": _offset(sample, id(aval)), "buffer_offset": _offset(sample, id(buffer))}


def _load(name: str, base: str, offset: int | str, kind: str = "ptr") -> str:
    return f"%{name}.at = getelementptr i8, ptr %{base}, i64 {offset}\n  %{name} = load {kind}, ptr %{name}.at"


def _item(name: str, base: str, index: str, kind: str = "ptr") -> str:
    return f"%{name}.at = getelementptr i64, ptr %{base}, i64 %{index}\n  %{name} = load {kind}, ptr %{name}.at"


def _fields(name: str, record: Any) -> str:
    """Loads each field of the record at `%name` as `%name.field`."""
    return "\n  ".join(
        _load(f"{name}.{field}", name, getattr(record, field).offset, "i64" if kind is c_int64 else "ptr")
        for field, kind in record._fields_
    )


def _unless(name: str, condition: str, otherwise: str) -> str:
    return f"%{name} = {condition}\n  br i1 %{name}, label %{name}.holds, label %{otherwise}\n{name}.holds:"


def _for(index: str, count: str, body: str) -> str:
    return f"""br label %{index}.enter
{index}.enter:
  br label %{index}.test
{index}.test:
  %{index} = phi i64 [0, %{index}.enter], [%{index}.successor, %{index}.next]
  {_unless(f"{index}.in_range", f"icmp ult i64 %{index}, {count}", f"{index}.done")}
  {body}
  br label %{index}.next
{index}.next:
  %{index}.successor = add i64 %{index}, 1
  br label %{index}.test
{index}.done:"""


_DECLARATIONS = """
@PyArray_Type = external global i8
@_Py_NoneStruct = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyDataMem_SetHandler(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i32 @PyList_Reverse(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare ptr @Py_NewRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @memcpy(ptr, ptr, i64)
"""


def _allocate() -> str:
    """A new ndarray for a `_Result`, or null with an exception set."""
    new = """call ptr @PyArray_NewFromDescr(
    ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %result.shape, ptr null, ptr null, i32 0, ptr null)"""
    return f"""
define internal ptr @allocate(ptr %result) nounwind {{
  %kind = alloca ptr
  %error = alloca ptr
  %traceback = alloca ptr
  {_fields("result", _Result)}
  %dtype = call ptr @Py_NewRef(ptr %result.dtype)
  %rank = trunc i64 %result.rank to i32
  {_unless("is_small", "icmp eq ptr %result.handler, null", "large")}
  %small = {new}
  ret ptr %small
large:
  %previous = call ptr @PyDataMem_SetHandler(ptr %result.handler)
  {_unless("is_set", "icmp ne ptr %previous, null", "fail")}
  %array = {new}
  call void @PyErr_Fetch(ptr %kind, ptr %error, ptr %traceback)
  %ours = call ptr @PyDataMem_SetHandler(ptr %previous)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %previous)
  %old.kind = load ptr, ptr %kind
  %old.error = load ptr, ptr %error
  %old.traceback = load ptr, ptr %traceback
  call void @PyErr_Restore(ptr %old.kind, ptr %old.error, ptr %old.traceback)
  ret ptr %array
fail:
  call void @Py_DecRef(ptr %dtype)
  ret ptr null
}}
"""


def _obtain() -> str:
    """As `allocate`, but it recycles a small ndarray that only the list `recent` still holds.

    There are two, because a loop usually holds on to one call's results until the next has returned.
    """
    try_recent = f"""%candidate = call ptr @PyList_GetItem(ptr %recent, i64 %age)
  %references = load i64, ptr %candidate
  {_unless("is_in_use", "icmp ne i64 %references, 1", "recycle")}"""
    return f"""
define internal ptr @obtain(ptr %result) nounwind {{
  {_load("recent", "result", _Result.recent.offset)}
  {_unless("is_small", "icmp ne ptr %recent, @_Py_NoneStruct", "unkept")}
  {_for("age", "2", try_recent)}
  %fresh = call ptr @allocate(ptr %result)
  {_unless("allocated", "icmp ne ptr %fresh, null", "done")}
  call ptr @Py_NewRef(ptr %fresh)
  call i32 @PyList_SetItem(ptr %recent, i64 1, ptr %fresh)
  call i32 @PyList_Reverse(ptr %recent)
  br label %done
done:
  ret ptr %fresh
recycle:
  %recycled = call ptr @Py_NewRef(ptr %candidate)
  ret ptr %recycled
unkept:
  %large = call ptr @allocate(ptr %result)
  ret ptr %large
}}
"""


def _take_over(layout: _Layout) -> str:
    """The ndarray for a result that overwrites a donated one: that itself if nothing else holds it, or else a copy."""
    return f"""
define internal ptr @take_over(ptr %result, ptr %donor) nounwind {{
  {_fields("result", _Result)}
  %references = load i64, ptr %donor
  {_load("flags", "donor", layout.flags, "i32")}
  %ownership = and i32 %flags, {_OWNED_AND_WRITEABLE}
  {_unless("is_unshared", "icmp eq i64 %references, 1", "copy")}
  {_unless("owns_memory", f"icmp eq i32 %ownership, {_OWNED_AND_WRITEABLE}", "copy")}
  {_unless("fits", "icmp ne i64 %result.same_type, 0", "copy")}
  %reused = call ptr @Py_NewRef(ptr %donor)
  ret ptr %reused
copy:
  %fresh = call ptr @allocate(ptr %result)
  {_unless("allocated", "icmp ne ptr %fresh, null", "done")}
  {_load("to", "fresh", layout.data)}
  {_load("from", "donor", layout.data)}
  call ptr @memcpy(ptr %to, ptr %from, i64 %result.bytes)
  br label %done
done:
  ret ptr %fresh
}}

; Puts a new reference into the tuple `storage`, and the address of its data into the kernel's table.
define internal void @hold(ptr %storage, ptr %table, i64 %position, ptr %array) nounwind {{
  call i32 @PyTuple_SetItem(ptr %storage, i64 %position, ptr %array)
  {_load("data", "array", layout.data)}
  %entry = getelementptr ptr, ptr %table, i64 %position
  store ptr %data, ptr %entry
  ret void
}}
"""


def _call(layout: _Layout) -> str:
    """The builtin. Its `self` is a tuple that begins with the address of a `_Plan`.

    `storage` holds every buffer for the length of the call, whatever other threads delete meanwhile.
    """
    accept = f"""{_item("given", "arguments", "p")}
  {_load("type", "given", layout.type)}
  {_unless("is_array", "icmp eq ptr %type, %plan.array_type", "decline")}
  {_load("aval", "given", "%plan.aval_offset")}
  {_item("expected", "plan.parameters", "p")}
  {_unless("is_expected", "icmp eq ptr %aval, %expected", "decline")}
  {_load("buffer", "given", "%plan.buffer_offset")}
  {_load("buffer.type", "buffer", layout.type)}
  {_unless("is_live", "icmp eq ptr %buffer.type, @PyArray_Type", "decline")}
  call ptr @Py_NewRef(ptr %buffer)
  call void @hold(ptr %storage, ptr %table, i64 %p, ptr %buffer)"""
    add_constant = f"""{_item("constant", "plan.constants", "c")}
  %constant.position = add i64 %count, %c
  call ptr @Py_NewRef(ptr %constant)
  call void @hold(ptr %storage, ptr %table, i64 %constant.position, ptr %constant)"""
    delete = f"""{_item("donated.position", "plan.donated", "d", "i64")}
  {_item("donated", "arguments", "donated.position")}
  {_load("dropped", "donated", "%plan.buffer_offset")}
  %none = call ptr @Py_NewRef(ptr @_Py_NoneStruct)
  store ptr %none, ptr %dropped.at
  call void @Py_DecRef(ptr %dropped)"""
    add_result = f"""%result = getelementptr [{ctypes.sizeof(_Result)} x i8], ptr %plan.results, i64 %r
  {_load("alias", "result", _Result.alias.offset, "i64")}
  {_unless("is_aliased", "icmp sge i64 %alias, 0", "unaliased")}
  %donor = call ptr @PyTuple_GetItem(ptr %storage, i64 %alias)
  %taken = call ptr @take_over(ptr %result, ptr %donor)
  {_unless("is_taken", "icmp ne ptr %taken, null", "fail")}
  call ptr @Py_NewRef(ptr %taken)
  call void @hold(ptr %storage, ptr %table, i64 %alias, ptr %taken)
  br label %placed
unaliased:
  %fresh = call ptr @obtain(ptr %result)
  {_unless("is_allocated", "icmp ne ptr %fresh, null", "fail")}
  br label %placed
placed:
  %array = phi ptr [%taken, %is_taken.holds], [%fresh, %is_allocated.holds]
  %result.position = add i64 %first_result, %r
  call void @hold(ptr %storage, ptr %table, i64 %result.position, ptr %array)"""
    wrap = f"""%output = getelementptr [{ctypes.sizeof(_Output)} x i8], ptr %plan.outputs, i64 %o
  {_fields("output", _Output)}
  %wrapper = call ptr @PyType_GenericAlloc(ptr %plan.array_type, i64 0)
  {_unless("is_wrapped", "icmp ne ptr %wrapper, null", "abandon")}
  %content = call ptr @PyTuple_GetItem(ptr %storage, i64 %output.position)
  call ptr @Py_NewRef(ptr %content)
  call ptr @Py_NewRef(ptr %output.aval)
  %wrapper.aval = getelementptr i8, ptr %wrapper, i64 %plan.aval_offset
  %wrapper.buffer = getelementptr i8, ptr %wrapper, i64 %plan.buffer_offset
  store ptr %output.aval, ptr %wrapper.aval
  store ptr %content, ptr %wrapper.buffer
  call i32 @PyTuple_SetItem(ptr %outputs, i64 %o, ptr %wrapper)"""
    return f"""
define ptr @gradix_call(ptr %self, ptr %arguments, i64 %count) nounwind {{
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan = call ptr @PyLong_AsVoidPtr(ptr %address)
  {_fields("plan", _Plan)}
  %first_result = add i64 %plan.parameters_count, %plan.constants_count
  %total = add i64 %first_result, %plan.results_count
  %table = alloca ptr, i64 %total
  %storage = call ptr @PyTuple_New(i64 %total)
  {_unless("has_storage", "icmp ne ptr %storage, null", "fail")}
  {_unless("has_arity", "icmp eq i64 %count, %plan.parameters_count", "decline")}
  {_for("p", "%count", accept)}
  {_for("c", "%plan.constants_count", add_constant)}
  {_for("d", "%plan.donated_count", delete)}
  {_for("r", "%plan.results_count", add_result)}
  %status = call i32 %plan.entry(ptr %table)
  {_unless("ran", "icmp eq i32 %status, 0", "fail")}
  {_unless("has_check", "icmp ne ptr %plan.check, @_Py_NoneStruct", "finish")}
  %last = sub i64 %total, 1
  %report = call ptr @PyTuple_GetItem(ptr %storage, i64 %last)
  %verdict = call ptr @PyObject_CallOneArg(ptr %plan.check, ptr %report)
  {_unless("passed", "icmp ne ptr %verdict, null", "fail")}
  call void @Py_DecRef(ptr %verdict)
  br label %finish
finish:
  %outputs = call ptr @PyTuple_New(i64 %plan.outputs_count)
  {_unless("has_outputs", "icmp ne ptr %outputs, null", "fail")}
  {_for("o", "%plan.outputs_count", wrap)}
  call void @Py_DecRef(ptr %storage)
  ret ptr %outputs
decline:
  call void @Py_DecRef(ptr %storage)
  %declined = call ptr @Py_NewRef(ptr @_Py_NoneStruct)
  ret ptr %declined
abandon:
  call void @Py_DecRef(ptr %outputs)
  br label %fail
fail:
  call void @Py_DecRef(ptr %storage)
  ret ptr null
}}
"""


def _python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _numpy_symbols() -> dict[str, int]:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python_function("PyCapsule_GetPointer", POINTER(c_void_p), py_object, c_char_p)(capsule, None)
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])() != _NUMPY_ABI:
        raise ValueError("NumPy's table of functions has changed.")
    return {name: table[place] for name, place in _NUMPY_API.items()}


class _Native:
    """The loaded code. Arrays and builtins that point into it may outlive any module, so it is never freed."""

    def __init__(self) -> None:
        layout, symbols = _find_layout(), _numpy_symbols()
        ir = "".join([_DECLARATIONS, result_memory.SOURCE, _allocate(), _obtain(), _take_over(layout), _call(layout)])
        # Its time goes to the functions that it calls, so optimising it would gain nothing.
        code = llvm.compile_support_code(ir, optimise=False)
        library = llvm.Library(code, ["gradix_call", result_memory.HANDLER], symbols)
        library.keep_forever()
        new_capsule = _python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
        self.handler = new_capsule(library[result_memory.HANDLER], _CAPSULE_NAME, None)
        self.method = _Method(b"compiled", library["gradix_call"], _METH_FASTCALL, None)
        self.new_builtin = _python_function("PyCFunction_NewEx", py_object, POINTER(_Method), py_object, c_void_p)
        _python_function("Py_IncRef", None, py_object)((self, library, _CAPSULE_NAME))


@functools.cache
def _native() -> _Native | None:
    try:
        return _Native() if sys.implementation.name == "cpython" else None
    except ValueError:
        return None


def _result(aval: ArrayType, alias: int, plan: CallPlan, handler: object) -> Any:
    dtype = storage(aval.dtype)
    size, same_type = aval.size * dtype.itemsize, alias >= 0 and aval.matches(plan.parameters[alias])
    chosen = id(handler) if size >= result_memory.LARGE_BYTES else None
    recent = [None, None] if size <= _RECYCLED_BYTES else None
    return _Result(dtype, aval.ndim, (c_int64 * aval.ndim)(*aval.shape), size, chosen, recent, alias, same_type)


def bind(
    plan: CallPlan, entry: int, result_types: Sequence[ArrayType], aliases: Mapping[int, int], owner: object
) -> Callable[..., tuple[Any, ...] | None] | None:
    """`Executable.bind` for the kernel at the address `entry`, which `owner` keeps loaded; None if it cannot be had."""
    native = _native()
    if native is None or len(plan.parameters) + len(plan.constants) + len(result_types) > _MOST_BUFFERS:
        return None
    sections: dict[str, Sequence[Any]] = {
        "parameters": plan.parameters,
        "constants": plan.constants,
        "donated": plan.donated,
        "results": [_result(aval, aliases.get(k, -1), plan, native.handler) for k, aval in enumerate(result_types)],
        "outputs": [_Output(*output) for output in plan.outputs],
    }
    table = _Plan(entry=entry, array_type=plan.array_type, check=plan.check, **_slot_offsets(plan.array_type))
    for name, items in sections.items():
        setattr(table, name, (_SECTIONS[name] * len(items))(*items))
        setattr(table, f"{name}_count", len(items))
    return native.new_builtin(native.method, (ctypes.addressof(table), table, owner), None)
