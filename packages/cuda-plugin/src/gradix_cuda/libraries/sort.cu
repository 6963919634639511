// Stable sorting of the rows of unsigned keys. Each kernel refines `order`, so keys go least significant first.

typedef long long i64;
typedef unsigned long long u64;

constexpr int PER_THREAD = 8, TILE = THREADS * PER_THREAD, DIGITS = 16;

// Until `is_ordered`, the order is taken to be that of the row itself.
struct Keys { const void *keys; i64 itemsize; int *order; i64 is_ordered, rows, length; };

__device__ inline int origin(const Keys &p, i64 row, int column) {
    return p.is_ordered ? p.order[row * p.length + column] : column;
}

__device__ inline u64 key(const Keys &p, i64 row, int column) {
    const i64 at = row * p.length + column;
    if (p.itemsize == 1) return ((const unsigned char *)p.keys)[at];
    if (p.itemsize == 2) return ((const unsigned short *)p.keys)[at];
    return p.itemsize == 4 ? ((const unsigned *)p.keys)[at] : ((const u64 *)p.keys)[at];
}

struct ShortRows { Keys keys; i64 width; };

// A bitonic network sorts as many rows as fit in a tile, each padded to `width`, a power of two.
// Ties go by position, which makes it stable and keeps the padding last.
extern "C" __global__ void sort_short_rows(ShortRows given) {
    __shared__ u64 keys[TILE];
    __shared__ int positions[TILE], origins[TILE];
    const Keys &p = given.keys;
    const int width = given.width;
    const i64 first_row = (i64)blockIdx.x * (TILE / width), rows = p.rows - first_row;
    const int used = rows < TILE / width ? rows * width : TILE;
    for (int i = threadIdx.x; i < used; i += THREADS) {
        const bool is_real = i % width < p.length;
        positions[i] = i;
        origins[i] = is_real ? origin(p, first_row + i / width, i % width) : 0;
        keys[i] = is_real ? key(p, first_row + i / width, origins[i]) : ~0ull;
    }
    __syncthreads();
    for (int run = 2; run <= width; run *= 2) {
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < used / 2; pair += THREADS) {
                const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (2 * gap == run ? run - 1 : gap);
                const u64 a = keys[low], b = keys[high];
                const int i = positions[low], j = positions[high];
                if (b < a || (b == a && j < i)) keys[low] = b, keys[high] = a, positions[low] = j, positions[high] = i;
            }
            __syncthreads();
        }
    }
    for (int i = threadIdx.x; i < used; i += THREADS) {
        if (i % width < p.length) p.order[(first_row + i / width) * p.length + i % width] = origins[positions[i]];
    }
}

// Longer rows get a radix sort: 32 bits of the keys are gathered, and then moved by one digit of four bits at a time.

struct Gathering { Keys keys; unsigned *words; i64 shift; };

extern "C" __global__ void gather_words(Gathering given) {
    const Keys &p = given.keys;
    const i64 at = (i64)blockIdx.x * THREADS + threadIdx.x, row = at / p.length;
    if (row >= p.rows) return;
    const int from = origin(p, row, at % p.length);
    p.order[at] = from;
    given.words[at] = key(p, row, from) >> given.shift;
}

// `counts` is [rows, DIGITS, tiles + 1]. Summing turns each count into the sum of those before it, and adds the total.
struct Pass {
    const unsigned *words; const int *order; unsigned *moved_words; int *moved_order; int *counts;
    i64 length, tiles, shift;

    __device__ int digit(i64 at) const { return words[at] >> shift & (DIGITS - 1); }
    __device__ int *counts_of(i64 row, int digit) const { return counts + (row * DIGITS + digit) * (tiles + 1); }
};

// The sum of `value` over the threads before this one.
__device__ inline int sum_before(int value) {
    __shared__ int sums[2][THREADS];
    int side = 0, sum = value;
    for (int gap = 1; gap < THREADS; gap *= 2, side ^= 1) {
        sums[side][threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x >= gap) sum += sums[side][threadIdx.x - gap];
    }
    return sum - value;
}

// A block for each tile.
extern "C" __global__ void count_digits(Pass p) {
    __shared__ int counts[DIGITS];
    const i64 row = blockIdx.x / p.tiles, tile = blockIdx.x % p.tiles;
    if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
    __syncthreads();
    for (i64 column = tile * TILE + threadIdx.x; column < (tile + 1) * TILE && column < p.length; column += THREADS) {
        atomicAdd(&counts[p.digit(row * p.length + column)], 1);
    }
    __syncthreads();
    if (threadIdx.x < DIGITS) p.counts_of(row, threadIdx.x)[tile] = counts[threadIdx.x];
}

// A block for each digit of each row.
extern "C" __global__ void sum_counts(Pass p) {
    int *counts = p.counts_of(blockIdx.x / DIGITS, blockIdx.x % DIGITS), own = 0;
    const i64 share = (p.tiles + THREADS - 1) / THREADS, start = threadIdx.x * share;
    const i64 stop = start + share < p.tiles ? start + share : p.tiles;
    for (i64 tile = start; tile < stop; tile++) own += counts[tile];
    int sum = sum_before(own);
    for (i64 tile = start; tile < stop; tile++) {
        const int count = counts[tile];
        counts[tile] = sum;
        sum += count;
    }
    if (threadIdx.x == THREADS - 1) counts[p.tiles] = sum;
}

// A block for each tile, and a thread for each few neighbours, which it ranks in order.
extern "C" __global__ void move_by_digit(Pass p) {
    __shared__ int ranks[DIGITS * THREADS], starts[DIGITS];
    const i64 row = blockIdx.x / p.tiles, tile = blockIdx.x % p.tiles, base = row * p.length;
    const i64 first = tile * TILE + threadIdx.x * PER_THREAD;
    const i64 stop = first + PER_THREAD < p.length ? first + PER_THREAD : p.length;
    for (int digit = 0; digit < DIGITS; digit++) ranks[digit * THREADS + threadIdx.x] = 0;
    for (i64 column = first; column < stop; column++) ranks[p.digit(base + column) * THREADS + threadIdx.x]++;
    __syncthreads();

    // Summed by digit and then by thread, the counts become ranks within the tile.
    int *share = ranks + threadIdx.x * DIGITS, own = 0;
    for (int i = 0; i < DIGITS; i++) own += share[i];
    for (int i = 0, sum = sum_before(own); i < DIGITS; i++) {
        const int count = share[i];
        share[i] = sum;
        sum += count;
    }
    __syncthreads();
    if (threadIdx.x < DIGITS) {
        int start = p.counts_of(row, threadIdx.x)[tile] - ranks[threadIdx.x * THREADS];
        for (int digit = 0; digit < threadIdx.x; digit++) start += p.counts_of(row, digit)[p.tiles];
        starts[threadIdx.x] = start;
    }
    __syncthreads();
    for (i64 column = first; column < stop; column++) {
        const int digit = p.digit(base + column);
        const i64 to = base + starts[digit] + ranks[digit * THREADS + threadIdx.x]++;
        p.moved_words[to] = p.words[base + column];
        p.moved_order[to] = p.order[base + column];
    }
}
