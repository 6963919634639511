// What lies between gradix's arrays and the forms that NVIDIA's libraries take. Each thread does one item.

typedef long long i64;

__device__ inline i64 item() { return (i64)blockIdx.x * THREADS + threadIdx.x; }

template <typename Real> __device__ Real not_a_number() {
    volatile Real zero = 0;
    return zero / zero;
}

struct Transposition { void *target; const void *source; i64 count, rows, columns, itemsize; };
struct TwoWords { i64 low, high; };

template <typename T> __device__ void move(const Transposition &p, i64 to, i64 from) {
    ((T *)p.target)[to] = ((const T *)p.source)[from];
}

extern "C" __global__ void transpose(Transposition p) {
    const i64 to = item(), size = p.rows * p.columns, within = to % size;
    if (to >= p.count * size) return;
    const i64 from = to - within + within % p.rows * p.columns + within / p.rows;
    if (p.itemsize == 2) move<short>(p, to, from);
    else if (p.itemsize == 4) move<int>(p, to, from);
    else if (p.itemsize == 8) move<i64>(p, to, from);
    else move<TwoWords>(p, to, from);
}

struct Rows { short *target; const short *row; i64 count, length, pitch; };

extern "C" __global__ void repeat_row(Rows p) {
    if (item() < p.count * p.length) p.target[item() / p.length * p.pitch + item() % p.length] = p.row[item() % p.length];
}

struct Table { i64 *addresses; i64 first, count, stride; };

extern "C" __global__ void tabulate(Table p) {
    if (item() < p.count) p.addresses[item()] = p.first + item() * p.stride;
}

// An element is `parts` real numbers of `itemsize` bytes each.
struct Factors { void *matrices; const int *failures; i64 count, n, parts, itemsize; };

template <typename Real> __device__ void finish(const Factors &p, i64 index) {
    const i64 size = p.n * p.n, matrix = index / size;
    const bool is_above = index % p.n > index % size / p.n;
    Real *element = (Real *)p.matrices + index * p.parts, *last = (Real *)p.matrices + ((matrix + 1) * size - 1) * p.parts;
    // A NaN may pass unreported, but it reaches the last element, which is only read unless there was a report.
    if (!is_above && !p.failures[matrix] && (element == last || *last == *last)) return;
    element[p.parts - 1] = 0;
    element[0] = is_above ? 0 : not_a_number<Real>();
}

// Clears the upper triangle, and fills the lower one with NaN unless the matrix was positive definite.
extern "C" __global__ void finish_cholesky(Factors p) {
    if (item() >= p.count * p.n * p.n) return;
    if (p.itemsize == 4) finish<float>(p, item());
    else finish<double>(p, item());
}

struct Pivots { int *orders; const int *pivots; i64 count, rows, swaps; };

// Turns LAPACK's swaps, which count from 1, into an order of rows.
extern "C" __global__ void apply_pivots(Pivots p) {
    if (item() >= p.count) return;
    int *order = p.orders + item() * p.rows;
    for (int row = 0; row < p.rows; row++) order[row] = row;
    for (int row = 0; row < p.swaps; row++) {
        const int other = p.pivots[item() * p.swaps + row] - 1, moved = order[row];
        if (other < 0 || other >= p.rows) continue;  // A column of NaNs has no largest element.
        order[row] = order[other];
        order[other] = moved;
    }
}

// `count` stretches of `size` real numbers, each with a flag that says that its matrix was not finite.
struct Reals { void *numbers; i64 count, size, itemsize; int (*flags)[2]; };
// `read` is 0 for the lower triangle of a column-major matrix, 1 for the upper, and 2 for all of it.
struct Screening { Reals reals; i64 rows, parts, read; };

template <typename Real> __device__ void screen_one(const Screening &p, i64 index) {
    const i64 element = index % p.reals.size / p.parts, row = element % p.rows, column = element / p.rows;
    Real &number = ((Real *)p.reals.numbers)[index];
    if (number - number == 0) return;
    number = 0;
    if (p.read == 2 || (p.read ? row <= column : row >= column)) atomicAdd(p.reals.flags[index / p.reals.size], 1);
}

// Replaces each number that is not finite, on which a solver might never end, with zero.
extern "C" __global__ void screen(Screening p) {
    if (item() >= p.reals.count * p.reals.size) return;
    if (p.reals.itemsize == 4) screen_one<float>(p, item());
    else screen_one<double>(p, item());
}

struct Poisoning { Reals reals; const int *statuses; };

extern "C" __global__ void poison(Poisoning p) {
    const i64 matrix = item() / p.reals.size;
    if (matrix >= p.reals.count || !(p.reals.flags[matrix][0] || p.statuses[matrix])) return;
    if (p.reals.itemsize == 4) ((float *)p.reals.numbers)[item()] = not_a_number<float>();
    else ((double *)p.reals.numbers)[item()] = not_a_number<double>();
}

// `size` complex numbers in all: the half spectra of signals of `planes` by `rows` by `columns`.
struct Spectra { void *target; const void *source; i64 size, planes, rows, columns, itemsize; };

template <typename Real> __device__ void symmetrise_one(const Spectra &p, i64 index) {
    const i64 kept = p.columns / 2 + 1, column = index % kept, row = index / kept % p.rows;
    const i64 plane = index / kept / p.rows % p.planes;
    const i64 opposite = index + (((p.planes - plane) % p.planes - plane) * p.rows + (p.rows - row) % p.rows - row) * kept;
    const Real *own = (const Real *)p.source + 2 * index, *other = (const Real *)p.source + 2 * opposite;
    Real *target = (Real *)p.target + 2 * index;
    const bool holds_its_mirror_image = column == 0 || 2 * column == p.columns;
    target[0] = holds_its_mirror_image ? own[0] / 2 + other[0] / 2 : own[0];
    target[1] = !holds_its_mirror_image ? own[1] : opposite == index ? 0 : own[1] / 2 - other[1] / 2;
}

// Copies the Hermitian part, which is all that the real part of the inverse transform depends on.
extern "C" __global__ void symmetrise(Spectra p) {
    if (item() >= p.size) return;
    if (p.itemsize == 4) symmetrise_one<float>(p, item());
    else symmetrise_one<double>(p, item());
}
