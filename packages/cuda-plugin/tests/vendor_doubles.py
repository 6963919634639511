"""Stand-ins for cuBLAS, cuBLASLt, cuSOLVER, cuFFT and cuDNN that follow their documentation with NumPy and SciPy.

Each function is a real C function pointer with the parameters that NVIDIA's header gives it. As with `ctypes.CDLL`,
the caller is not told of them, so an address that is passed as a plain int arrives cut short.
"""

import collections
import ctypes
import functools
import itertools
import traceback
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import scipy.fft
import scipy.linalg

C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_int64, "z": ctypes.c_size_t, "c": ctypes.c_byte}
LETTERS = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
CUDA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 4: np.complex64, 5: np.complex128, 14: ml_dtypes.bfloat16}
CUDNN_TYPES = {0: np.float32, 2: np.float16, 9: ml_dtypes.bfloat16}
WORKSPACE = 1000  # What every function asks for, in its own unit.
REFUSED = 7


def array(address, dtype, shape, strides=None):
    """Row-major, unless there are strides, which count elements."""
    dtype = np.dtype(dtype)
    strides = strides or [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    assert address and address % dtype.itemsize == 0
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = np.frombuffer((ctypes.c_char * (extent * dtype.itemsize)).from_address(address), np.uint8)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def matrix(address, dtype, rows, columns, lead):
    assert lead >= max(rows, 1)
    return array(address, dtype, (rows, columns), (1, lead))


def put(address, dtype, value):
    array(address, dtype, (1,))[0] = value


def listed(table, count):
    return array(table, np.uint64, (count,)).tolist()


def as_tf32(x):
    words = np.ascontiguousarray(x).view(np.uint32)
    return ((words + 0x1000) & 0xFFFFE000).view(x.dtype)


def wide(x):
    return x.astype(complex if x.dtype.kind == "c" else float)


def lapack(name, dtype):
    return scipy.linalg.get_lapack_funcs(name, dtype=dtype)


class Double:
    """A function that returns work has that queued on the stream of its first argument."""

    def __init__(self, driver, prefix):
        self.driver, self.prefix, self.calls = driver, prefix, collections.Counter()
        self.refused = set()
        self.signatures, self.objects, self._numbers = {}, {}, itertools.count(1 << 40)

    def define(self, name, signature):
        def register(function):
            def entry(*arguments):
                self.calls[name] += 1
                if name in self.refused:
                    return REFUSED
                try:
                    if work := function(*arguments):
                        self.driver.enqueue(self.objects[arguments[0]].stream, work)
                except Exception:
                    traceback.print_exc()
                    return REFUSED
                return 0

            typed = ctypes.CFUNCTYPE(ctypes.c_int, *[C_TYPES[code] for code in signature])(entry)
            untyped = ctypes.cast(typed, ctypes.CFUNCTYPE(ctypes.c_int))
            untyped.argtypes = None
            self.signatures[self.prefix + name] = signature
            setattr(self, self.prefix + name, untyped)
            return function

        return register

    def for_each_dtype(self, real, signature, complex=None):
        """The function gets the dtype first."""

        def register(function):
            for letter, dtype in LETTERS.items():
                name = letter + (complex if complex and letter in "CZ" else real)
                self.define(name, signature)(functools.partial(function, np.dtype(dtype)))

        return register

    def creator(self, name, signature="", *fields, handle=np.uint64):
        @self.define(name, "p" + signature)
        def create(target, *values):
            number = next(self._numbers) & np.iinfo(handle).max
            self.objects[number] = SimpleNamespace(**dict(zip(fields, values, strict=True)))
            put(target, handle, number)

    def setter(self, name, signature, *fields):
        self.define(name, signature)(
            lambda key, *values: vars(self.objects[key]).update(zip(fields, values, strict=True))
        )

    def destroyer(self, name, signature="p"):
        self.define(name, signature)(lambda key: self.objects.pop(key) and None)


def cublas(driver):
    library = Double(driver, "cublas")
    library.creator("Create_v2")
    library.setter("SetMathMode", "pi", "mode")
    library.setter("SetWorkspace_v2", "ppz", "workspace", "workspace_bytes")
    library.define("SetStream_v2", "pp")(lambda h, s: vars(library.objects[h]).update(stream=s, workspace=None))

    @library.define("GemmStridedBatchedEx", "piiiiippiilpiilppiiliii")
    def gemm(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, a_step, b, b_type, ldb, b_step, beta, *rest):
        c, c_type, ldc, c_step, count, compute, algorithm = rest
        given, result = np.dtype(CUDA_TYPES[a_type]), np.dtype(CUDA_TYPES[c_type])
        assert library.objects[handle].workspace and algorithm == -1 and a_type == b_type
        assert result == given or (given.itemsize, result) == (2, np.float32)
        assert compute in {2: [68], 14: [68], 0: [68, 77], 4: [68, 77], 1: [70], 5: [70]}[a_type]
        assert count == 1 or (min(a_step, b_step) >= 0 and c_step >= m)
        scalars = np.float32 if given.itemsize == 2 else given
        one, kept = (array(factor, scalars, ())[()] for factor in (alpha, beta))
        assert one == 1 and kept in (0, 1)

        def operand(address, transposed, rows, columns, lead):
            x = (
                matrix(address, given, columns, rows, lead).T
                if transposed
                else matrix(address, given, rows, columns, lead)
            )
            return wide(as_tf32(x) if compute == 77 else x)

        def work():
            for i in range(count):
                x = operand(a + i * a_step * given.itemsize, op_a, m, k, lda)
                y = operand(b + i * b_step * given.itemsize, op_b, k, n, ldb)
                z = matrix(c + i * c_step * result.itemsize, result, m, n, ldc)
                z[...] = x @ y + wide(z) if kept else x @ y

        return work

    def solve(dtype, side, upper, op, unit, m, n, alpha, lda, ldb, pairs):
        factor, size, trsm = (
            array(alpha, dtype, ())[()],
            n if side else m,
            scipy.linalg.get_blas_funcs("trsm", dtype=dtype),
        )

        def work():
            for a, b in pairs():
                x, flags = matrix(b, dtype, m, n, ldb), dict(side=side, lower=not upper, trans_a=op, diag=unit)
                x[...] = trsm(factor, matrix(a, dtype, size, size, lda), x, **flags)

        return work

    @library.for_each_dtype("trsm_v2", "piiiiiippipi")
    def trsm(dtype, handle, *arguments):
        *leading, a, lda, b, ldb = arguments
        return solve(dtype, *leading, lda, ldb, lambda: [(a, b)])

    @library.for_each_dtype("trsmBatched", "piiiiiippipii")
    def trsm_batched(dtype, handle, *arguments):
        *leading, a, lda, b, ldb, count = arguments
        return solve(dtype, *leading, lda, ldb, lambda: zip(listed(a, count), listed(b, count)))

    @library.for_each_dtype("getrfBatched", "pipippi")
    def getrf_batched(dtype, handle, n, table, lda, pivots, info, count):
        return lambda: [
            getrf(matrix(a, dtype, n, n, lda), pivots + 4 * n * i, info + 4 * i)
            for i, a in enumerate(listed(table, count))
        ]

    return library


def cublasLt(driver):
    library = Double(driver, "cublasLt")
    library.creator("Create")
    library.creator("MatmulDescCreate", "ii", "compute", "scalars")
    library.creator("MatrixLayoutCreate", "illl", "code", "rows", "columns", "lead")
    library.creator("MatmulPreferenceCreate")
    for kind in "MatmulDesc", "MatrixLayout", "MatmulPreference":
        library.destroyer(f"{kind}Destroy")

    def attributes(kind, fields):
        @library.define(f"{kind}SetAttribute", "pipz")
        def set_attribute(key, attribute, value, size):
            name, dtype = fields[attribute]
            assert size == np.dtype(dtype).itemsize
            setattr(library.objects[key], name, int(array(value, dtype, ())))

    attributes("MatmulDesc", {3: ("op_a", "i4"), 4: ("op_b", "i4"), 7: ("epilogue", "u4"), 8: ("bias", "u8")})
    alignments = {5 + k: (f"alignment_{name}", "u4") for k, name in enumerate("abcd")}
    attributes("MatmulPreference", {1: ("workspace", "u8"), 3: ("reductions", "u4"), **alignments})

    @library.define("MatmulAlgoGetHeuristic", "pppppppipp")
    def choose(handle, key, a, b, c, d, preferences, room, choices, count):
        wanted = library.objects[preferences]
        array(choices, np.uint64, (room, 12))[:, :3] = wanted.workspace, wanted.alignment_a, wanted.alignment_d
        put(count, np.int32, 1)

    @library.define("Matmul", "ppppppppppppppzp")
    def multiply(handle, key, alpha, a, a_key, b, b_key, beta, c, c_key, d, d_key, algorithm, workspace, size, stream):
        def contents(address, key):
            layout = library.objects[key]
            return matrix(address, CUDA_TYPES[layout.code], layout.rows, layout.columns, layout.lead)

        product, (needed, *alignments) = library.objects[key], listed(algorithm, 3)
        assert [array(factor, np.float32, ())[()] for factor in (alpha, beta)] == [1, 0]
        assert (product.epilogue, product.scalars) == (4, 0) and size >= needed and not (a | b | d) % max(alignments)
        x, y, result = contents(a, a_key), contents(b, b_key), contents(d, d_key)
        x, y, bias = (
            x.T if product.op_a else x,
            y.T if product.op_b else y,
            array(product.bias, x.dtype, (len(result), 1)),
        )

        def work():
            first, second = (wide(as_tf32(z) if product.compute == 77 else z) for z in (x, y))
            result[...] = first @ second + wide(bias)

        driver.enqueue(stream, work)

    return library


def getrf(a, pivots, info):
    a[...], swaps, status = lapack("getrf", a.dtype)(a)
    array(pivots, np.int32, swaps.shape)[...] = swaps + 1
    put(info, np.int32, status)


def potrf(a, upper, info):
    a[...], status = lapack("potrf", a.dtype)(a, lower=not upper)
    a[np.tri(len(a), k=-1, dtype=bool) if upper else ~np.tri(len(a), dtype=bool)] = 99  # It may serve as workspace.
    put(info, np.int32, status)


def eigh(a, vectors, upper, w, info):
    assert np.isfinite(a).all()
    values, basis = np.linalg.eigh(a, "U" if upper else "L")
    array(w, values.dtype, values.shape)[...], a[...] = values, -basis if vectors else np.nan
    put(info, np.int32, 0)


def cusolver(driver):
    library = Double(driver, "cusolverDn")
    library.creator("Create")
    library.creator("CreateSyevjInfo")
    library.setter("SetStream", "pp", "stream")

    def solver(real, signature, query, complex=None, length_at=-1):
        """Defines a function and its query for the size of its workspace."""
        sized = library.for_each_dtype(f"{real}_bufferSize", query, complex and f"{complex}_bufferSize")
        sized(lambda *arguments: put(arguments[length_at], np.int32, WORKSPACE))
        return library.for_each_dtype(real, signature, complex)

    def using(workspace, dtype, length, work):
        assert length == WORKSPACE
        return lambda: (array(workspace, dtype, (length,)).fill(np.nan), work())

    @solver("potrf", "piipipip", "piipip")
    def cholesky(dtype, handle, upper, n, a, lda, workspace, length, info):
        return using(workspace, dtype, length, lambda: potrf(matrix(a, dtype, n, n, lda), upper, info))

    @library.for_each_dtype("potrfBatched", "piipipi")
    def cholesky_batched(dtype, handle, upper, n, table, lda, info, count):
        return lambda: [
            potrf(matrix(a, dtype, n, n, lda), upper, info + 4 * i) for i, a in enumerate(listed(table, count))
        ]

    @solver("getrf", "piipippp", "piipip")
    def lu(dtype, handle, m, n, a, lda, workspace, pivots, info):
        return using(workspace, dtype, WORKSPACE, lambda: getrf(matrix(a, dtype, m, n, lda), pivots, info))

    @solver("geqrf", "piipippip", "piipip")
    def householder(dtype, handle, m, n, a, lda, tau, workspace, length, info):
        def work():
            x = matrix(a, dtype, m, n, lda)
            x[...], array(tau, dtype, (min(m, n),))[...] = lapack("geqrf", dtype)(x)[:2]

        return using(workspace, dtype, length, work)

    @solver("orgqr", "piiipippip", "piiipipp", "ungqr")
    def product(dtype, handle, m, n, k, a, lda, tau, workspace, length, info):
        def work():
            x = matrix(a, dtype, m, n, lda)
            x[...] = lapack("orgqr", dtype)(x, array(tau, dtype, (k,)))[0]

        assert m >= n >= k
        return using(workspace, dtype, length, work)

    @solver("syevd", "piiipippip", "piiipipp", "heevd")
    def eigenvalues(dtype, handle, vectors, upper, n, a, lda, w, workspace, length, info):
        assert library.objects[handle].stream == driver.stream, "it cannot be captured"
        return using(workspace, dtype, length, lambda: eigh(matrix(a, dtype, n, n, lda), vectors, upper, w, info))

    @solver("syevjBatched", "piiipippippi", "piiipipppi", "heevjBatched", length_at=-3)
    def jacobi(dtype, handle, vectors, upper, n, a, lda, w, workspace, length, info, options, count):
        def work():
            for i in range(count):
                x = matrix(a + i * lda * n * dtype.itemsize, dtype, n, n, lda)
                eigh(x, vectors, upper, w + i * n * x.real.itemsize, info + 4 * i)

        assert options in library.objects and n <= 32
        return using(workspace, dtype, length, work)

    @solver("gesvd", "pcciipippipipipp", "piip")
    def svd(dtype, handle, job_u, job_v, m, n, a, lda, s, u, ldu, vh, ldvh, workspace, length, unconverged, info):
        def work():
            x = matrix(a, dtype, m, n, lda)
            left, values, right = scipy.linalg.svd(x, full_matrices=chr(job_u) == "A")
            array(s, values.dtype, (n,))[...], x[...] = values, np.nan
            if chr(job_u) != "N":
                matrix(u, dtype, *left.shape, ldu)[...], matrix(vh, dtype, n, n, ldvh)[...] = -left, -right
            put(info, np.int32, 0)

        assert m >= n and ldu >= m and ldvh >= n and chr(job_u) == chr(job_v) in "ASN"
        return using(workspace, dtype, length, work)

    return library


def cufft(driver):
    library = Double(driver, "cufft")
    library.creator("Create", handle=np.int32)
    library.destroyer("Destroy", "i")
    library.setter("SetAutoAllocation", "ii", "allocates")
    library.setter("SetStream", "ip", "stream")
    library.setter("SetWorkArea", "ip", "workspace")

    @library.define("XtMakePlanMany", "iippllipllilpi")
    def make(plan, rank, n, embed_in, _a, _b, given, embed_out, _c, _d, wanted, count, size, working):
        assert 1 <= rank <= 3 and embed_in is embed_out is None and working == max(given, wanted) in (4, 5)
        lengths = tuple(array(n, np.int64, (rank,)).tolist())
        vars(library.objects[plan]).update(lengths=lengths, count=count, types=(given, wanted))
        put(size, np.uint64, WORKSPACE)

    @library.define("XtExec", "ippi")
    def execute(key, source, target, direction):
        plan = library.objects[key]
        given, wanted = (np.dtype(CUDA_TYPES[code]) for code in plan.types)
        whole, axes = (plan.count, *plan.lengths), range(1, 1 + len(plan.lengths))
        half = (*whole[:-1], whole[-1] // 2 + 1)
        assert plan.workspace and not (source | target) % max(given.itemsize, wanted.itemsize)

        def work():
            if given.kind == "f":
                array(target, wanted, half)[...] = scipy.fft.rfftn(array(source, given, whole), axes=axes)
            elif wanted.kind == "f":
                x = array(source, given, half)
                signal = array(target, wanted, whole)
                signal[...] = scipy.fft.irfftn(x, plan.lengths, norm="forward")
                again = scipy.fft.rfftn(signal, axes=axes, norm="forward")
                assert np.abs(again - x).max() <= 1e-4 * np.abs(x).max(), "the spectrum must be Hermitian"
                x[...] = np.nan
            else:
                transform = {-1: scipy.fft.fftn, 1: functools.partial(scipy.fft.ifftn, norm="forward")}[direction]
                array(target, wanted, whole)[...] = transform(array(source, given, whole), axes=axes)

        return work

    return library


def convolve(role, arrays, geometry):
    """Overwrites one of the input [N, C, ...], the filter [K, C / groups, ...] and the output [N, K, ...]."""
    pads, groups = [(0, 0), (0, 0), *[(p, p) for p in geometry.padding]], geometry.groups
    is_rounded = arrays[0].dtype == np.float32 and geometry.math != 3
    x, w, y = (np.zeros(a.shape) if k == role else wide(as_tf32(a) if is_rounded else a) for k, a in enumerate(arrays))
    padded = np.pad(x, pads)
    for tap, group in itertools.product(np.ndindex(w.shape[2:]), range(groups)):
        inputs, outputs = (slice(group * a.shape[1] // groups, (group + 1) * a.shape[1] // groups) for a in (x, y))
        steps = zip(tap, geometry.dilation, geometry.strides, y.shape[2:])
        window = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps]
        parts = padded[:, inputs, *window], w[outputs, :, *tap], y[:, outputs]
        formula = ["kc,nk...->nc...", "nc...,nk...->kc...", "nc...,kc->nk..."][role]
        term = np.einsum(formula, *[part for k, part in enumerate(parts) if k != role])
        parts[role][...] += term.sum(tuple(range(2, term.ndim))) if role == 1 else term
    arrays[role][...] = [padded[tuple(slice(p, p + n) for (p, _), n in zip(pads, x.shape))], w, y][role]


def cudnn(driver):
    library = Double(driver, "cudnn")
    library.creator("Create")
    library.setter("SetStream", "pp", "stream")
    library.setter("SetConvolutionGroupCount", "pi", "groups")
    library.setter("SetConvolutionMathType", "pi", "math")
    for kind in "Tensor", "Filter", "Convolution":
        library.creator(f"Create{kind}Descriptor")
        library.destroyer(f"Destroy{kind}Descriptor")

    def ints(address, count):
        return array(address, np.int32, (count,)).tolist()

    def describe(key, layout, code, rank, sizes):
        assert layout == 1 and rank in (4, 5)
        vars(library.objects[key]).update(dtype=CUDNN_TYPES[code], shape=ints(sizes, rank))

    def contents(key, address):
        (first, channels, *spatial), dtype = library.objects[key].shape, library.objects[key].dtype
        assert address % 16 == 0
        return np.moveaxis(array(address, dtype, (first, *spatial, channels)), -1, 1)

    library.define("SetTensorNdDescriptorEx", "piiip")(describe)
    library.define("SetFilterNdDescriptor", "piiip")(
        lambda key, code, layout, *rest: describe(key, layout, code, *rest)
    )

    @library.define("SetConvolutionNdDescriptor", "pipppii")
    def geometry(key, rank, padding, strides, dilation, mode, compute):
        assert (mode, compute) == (1, 0) and min(ints(padding, rank)) >= 0
        fields = dict(padding=ints(padding, rank), strides=ints(strides, rank), dilation=ints(dilation, rank))
        vars(library.objects[key]).update(fields)

    def define(name, role):
        def by_role(first, second, result):
            return [*[first, second][:role], result, *[first, second][role:]]

        @library.define(f"GetConvolution{name}Algorithm_v7", "pppppipp")
        def rank(handle, first, second, key, result, room, count, choices):
            x, w, y = (library.objects[k].shape for k in by_role(first, second, result))
            g = library.objects[key]
            axes = zip(x[2:], w[2:], g.padding, g.strides, g.dilation, strict=True)
            assert x[1] == w[1] * g.groups and room >= 3
            assert y == [x[0], w[0], *[1 + (n + 2 * p - (t - 1) * d - 1) // s for n, t, p, s, d in axes]]
            # Each has an algorithm, a status, a time, padding, a size, and whether it is deterministic.
            array(choices, np.int32, (3, 12))[:, :7] = [[4, 3000, 0, 0, 0, 0, 1], [0] * 7, [1, 0, 0, 0, 5, 0, 1]]
            put(count, np.int32, 3)

        library.define(f"GetConvolution{name}WorkspaceSize", "pppppip")(lambda *a: put(a[-1], np.uint64, WORKSPACE))

        @library.define(f"Convolution{name}", "pppppppipzppp")
        def run(handle, alpha, first, a, second, b, key, algorithm, workspace, size, beta, result, c):
            assert [array(factor, np.float32, ())[()] for factor in (alpha, beta)] == [1, 0]
            assert (algorithm, size) == (1, WORKSPACE) and workspace
            arrays = by_role(contents(first, a), contents(second, b), contents(result, c))
            return functools.partial(convolve, role, arrays, library.objects[key])

    for role, name in enumerate(["BackwardData", "BackwardFilter", "Forward"]):
        define(name, role)
    return library


def install(driver):
    driver.libraries.update({make.__name__: make(driver) for make in (cublas, cublasLt, cusolver, cufft, cudnn)})
    return driver
