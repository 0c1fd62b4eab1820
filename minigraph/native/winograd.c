// The transforms of Winograd's convolution, which winograd.py explains. A vector holds one place in many channels.
//
// They are those of Toom and Cook for the points 0, ±1 and ∞, or 0, ±A, ±B and ∞. These A and B lose about a quarter
// as much to rounding as the usual 1 and 2.

#define A 0.625
#define B 1.5
#define AA (A * A)
#define BB (B * B)
#define AT_A (2 * AA * (AA - BB))  // the slopes there of x·(x² − A²)·(x² − B²)
#define AT_B (2 * BB * (BB - AA))

enum { IMAGES, RESULTS, FILTERS, TURNED_FILTERS };
enum { MOST = 6 };

// For tiles of 2 and of 4 results, and for each of the first three roles.
static const float TRANSFORMS[2][3][MOST][MOST] = {
    {
        {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
        {{1, 0}, {1, 1}, {1, -1}, {0, 1}},
        {{-1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
    },
    {
        {{AA * BB, 0, -AA - BB, 0, 1, 0}, {0, -A * BB, -BB, A, 1, 0}, {0, A * BB, -BB, -A, 1, 0},
         {0, -B * AA, -AA, B, 1, 0}, {0, B * AA, -AA, -B, 1, 0}, {0, AA * BB, 0, -AA - BB, 0, 1}},
        {{1, 0, 0, 0}, {1, A, AA, A * AA}, {1, -A, AA, -A * AA}, {1, B, BB, B * BB}, {1, -B, BB, -B * BB}, {0, 0, 0, 1}},
        {{1 / (AA * BB), 0, 0}, {1 / AT_A, A / AT_A, AA / AT_A}, {1 / AT_A, -A / AT_A, AA / AT_A},
         {1 / AT_B, B / AT_B, BB / AT_B}, {1 / AT_B, -B / AT_B, BB / AT_B}, {0, 0, 1}},
    },
};

// Planes are (images, channels, height, width), and spectra (side·side, images·down·across, channels).
typedef struct {
    int64 tile, role, images, channels, height, width;
    int64 pad_top, pad_left, down, across;
    int64 rows_per_band, bands_per_task;
} Tiles;

MG_INLINE int window_of(int tile, int role) { return role == IMAGES ? tile + 2 : role == RESULTS ? tile : 3; }

// y = T·x, or Tᵀ·x on the way `back`. The compiler knows T, and so leaves out its zeros.
MG_INLINE void apply(const int tile, const int role, const int back, Vector *y, int y_step, const Vector *x) {
    const int side = tile + 2, window = window_of(tile, role);
    UNROLLED for (int i = 0; i < (back ? window : side); i++) {
        Vector sum = {0};
        int is_first = 1;
        UNROLLED for (int j = 0; j < (back ? side : window); j++) {
            const float weight = TRANSFORMS[tile / 4][role][back ? j : i][back ? i : j];
            if (weight != 0) sum = is_first ? weight * x[j] : sum + weight * x[j], is_first = 0;
        }
        y[i * y_step] = sum;
    }
}

// T·X·Tᵀ for one tile, in every channel. The last vector is moved back to end with the channels.
MG_INLINE void transform(const int tile, const int role, const int back, float *const *pixels, float *spectra,
                         int64 plane, int64 channels) {
    const int side = tile + 2, window = window_of(tile, role), before = back ? side : window, after = back ? window : side;
    for (int64 next = 0; next < channels; next += LANES) {
        const int64 c = mg_fewer(next, channels - LANES);
        Vector half[MOST][MOST], x[MOST], y[MOST];
        for (int i = 0; i < before; i++) {
            UNROLLED for (int j = 0; j < before; j++) {
                const float *from = back ? spectra + (i * side + j) * plane + c : pixels[i * window + j] + c;
                x[j] = VECTOR_AT(from);
                if (back) __builtin_prefetch(from + 32);
            }
            apply(tile, role, back, &half[0][i], MOST, x);
        }
        for (int j = 0; j < after; j++) {
            apply(tile, role, back, y, 1, half[j]);
            UNROLLED for (int i = 0; i < after; i++) {
                float *to = back ? pixels[i * window + j] + c : spectra + (i * side + j) * plane + c;
                VECTOR_AT(to) = y[i];
                if (!back) __builtin_prefetch(to + 32, 1);
            }
        }
    }
}

// A band is some rows of tiles of one image. Its pixels pass through the scratch memory with their channels last.
MG_INLINE void transform_bands(const Tiles *t, const int back, float *planes, float *spectra, int64 task, float *scratch) {
    const int64 bands = ceil_divide(t->down, t->rows_per_band), line = whole_vectors(t->channels) + LANES;
    const int64 plane = t->images * t->down * t->across * t->channels, window = window_of(t->tile, t->role);
    float *outside = memset(scratch, 0, 4 * line), *band = scratch + line;
    for (int64 at = task * t->bands_per_task; at < mg_fewer((task + 1) * t->bands_per_task, t->images * bands); at++) {
        const int64 image = at / bands, first = at % bands * t->rows_per_band, end = mg_fewer(first + t->rows_per_band, t->down);
        const int64 top = first * t->tile > t->pad_top ? first * t->tile - t->pad_top : 0;
        const int64 count = (mg_fewer((end - 1) * t->tile + window - t->pad_top, t->height) - top) * t->width;
        float *rows = planes + (image * t->channels * t->height + top) * t->width;
        if (!back) transpose(band, line, rows, t->height * t->width, t->channels, count, 1);
        for (int64 tile = first * t->across; tile < end * t->across; tile++) {
            float *pixels[MOST * MOST], *own = spectra + (image * t->down * t->across + tile) * t->channels;
            const int64 y0 = tile / t->across * t->tile - t->pad_top, x0 = tile % t->across * t->tile - t->pad_left;
            for (int64 y = y0, i = 0; y < y0 + window; y++) {
                for (int64 x = x0; x < x0 + window; x++, i++) {
                    const int is_inside = y >= 0 && y < t->height && x >= 0 && x < t->width;
                    pixels[t->role == TURNED_FILTERS ? 8 - i : i] = is_inside ? band + ((y - top) * t->width + x) * line : outside;
                }
            }
#define TRANSFORM(role) (t->tile == 2 ? transform(2, role, back, pixels, own, plane, t->channels) \
                                      : transform(4, role, back, pixels, own, plane, t->channels))
            if (t->role == IMAGES && !back) TRANSFORM(IMAGES);
            else if (t->role == RESULTS) TRANSFORM(RESULTS);
            else TRANSFORM(FILTERS);
        }
        if (back) transpose(rows, t->height * t->width, band, line, count, t->channels, 0);
    }
}

MG_TASK(mg_to_spectra) { transform_bands((const Tiles *)n, 0, (float *)p[0], (float *)p[1], task, (float *)scratch); }
MG_TASK(mg_from_spectra) { transform_bands((const Tiles *)n, 1, (float *)p[1], (float *)p[0], task, (float *)scratch); }
