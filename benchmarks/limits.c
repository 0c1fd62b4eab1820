// The most that one core can do: multiply-adds that never wait for each other, and reading with no other work.

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

// Each chain waits for its own last result, so there must be enough to keep every unit busy, and all must fit in
// registers: Arm has 32 and up to four units, and AVX2 has 16 and two.
#if defined(__aarch64__)
enum { CHAINS = 24 };
#else
enum { CHAINS = 12 };
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

long operations_per_round(void) { return 2 * LANES * CHAINS; }

// Both loops return a total, so that the compiler cannot drop their work.
static float total_of(Vector vector) {
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += vector[lane];
    return total;
}

float multiply_add(long rounds, float factor, float term) {
    Vector chains[CHAINS], total = {0};
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) chains[i] = total + (float)i;  // equal chains would be computed once
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + term;
    }
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) total += chains[i];
    return total_of(total);
}

// A core fetches faster from several places at once. The last few numbers, which fill no round, are left out.
float read_all(const float *numbers, long count) {
    const Vector *vectors = (const Vector *)numbers;
    const long quarter = count / LANES / 4;
    Vector a = {0}, b = {0}, c = {0}, d = {0};
    for (long i = 0; i < quarter; i++) {
        a += vectors[i];
        b += vectors[quarter + i];
        c += vectors[2 * quarter + i];
        d += vectors[3 * quarter + i];
    }
    return total_of(a + b + c + d);
}
