// Winograd's convolution, which winograd.py explains. A vector holds one place in many channels.
//
// The transforms are those of Toom and Cook for the points 0, ±A, ±B and ∞. The usual 1 and 2 lose more to rounding.

static const float A = 0.625f, B = 1.5f;

enum { IMAGES, RESULTS, FILTERS, TURNED_FILTERS };
enum { TILE = 4, SIDE = 6, POINTS = SIDE * SIDE };

// An array of planes, cut into tiles. A strip is one row of an image's tiles; a filter is a strip of one tile.
typedef struct { int64 role, image_stride, channel_stride, height, width, pad_top, pad_left, down, across; } Planes;

// The product c = a·b for each point. b has `depth` strips and `columns` channels, and c has `rows` strips.
// Either a has `rows` strips and `depth` channels, or, if c is the filters, the other way round.
typedef struct {
    int64 rows, columns, depth, rows_per_task, columns_per_task, depth_per_part, depth_at_once;
    Planes a, b, c;
} Winograd;

// Some strips and channels of an array. Its spectra are (point, tile, channel).
typedef struct { int64 strip, strips, channel, channels, tiles, line, plane; float *spectra; } Block;

MG_INLINE int64 row_of_b(const Strip *s, int64 k) { return k * s->b_down; }

// The values at the six points of a polynomial with 3 or 4 coefficients. The highest stands for the value at ∞.
MG_INLINE void evaluate(const int count, Vector *y, int64 step, const Vector *x, int64 gap) {
    const Vector x0 = x[0], x1 = x[gap], x2 = x[2 * gap], highest = x[(count - 1) * gap];
    Vector odd_a = x1, odd_b = x1;
    if (count == 4) odd_a += A * A * highest, odd_b += B * B * highest;
    const Vector even_a = x0 + A * A * x2, even_b = x0 + B * B * x2;
    y[0] = x0, y[5 * step] = highest;
    y[step] = even_a + A * odd_a, y[2 * step] = even_a - A * odd_a;
    y[3 * step] = even_b + B * odd_b, y[4 * step] = even_b - B * odd_b;
}

// The transpose of that linear map.
MG_INLINE void evaluate_back(const int count, Vector *x, int64 gap, const Vector *y, int64 step) {
    const Vector even_a = y[step] + y[2 * step], odd_a = y[step] - y[2 * step], at_infinity = y[5 * step];
    const Vector even_b = y[3 * step] + y[4 * step], odd_b = y[3 * step] - y[4 * step];
    x[0] = y[0] + even_a + even_b;
    x[gap] = A * odd_a + B * odd_b;
    x[2 * gap] = A * A * even_a + B * B * even_b;
    if (count == 3) x[2 * gap] += at_infinity;
    else x[3 * gap] = at_infinity + A * A * A * odd_a + B * B * B * odd_b;
}

// The transpose of interpolation: six pixels, weighed by the coefficients of each point's Lagrange polynomial.
MG_INLINE void interpolate_back(Vector *y, int64 step, const Vector *x, int64 gap) {
    const float aa = A * A, bb = B * B, at_a = 1 / (2 * aa * (aa - bb)), at_b = 1 / (2 * bb * (bb - aa));
    const Vector x0 = x[0], x1 = x[gap], x2 = x[2 * gap], x3 = x[3 * gap], x4 = x[4 * gap], x5 = x[5 * gap];
    const Vector even_a = at_a * (x4 - bb * x2), odd_a = x3 - bb * x1, even_b = at_b * (x4 - aa * x2),
                 odd_b = x3 - aa * x1;
    y[0] = x0 + 1 / (aa * bb) * (x4 - (aa + bb) * x2);
    y[step] = even_a + at_a * A * odd_a, y[2 * step] = even_a - at_a * A * odd_a;
    y[3 * step] = even_b + at_b * B * odd_b, y[4 * step] = even_b - at_b * B * odd_b;
    y[5 * step] = x5 + aa * bb * x1 - (aa + bb) * x3;
}

// One tile, along its lines and then down its columns. The lines lie `down` vectors apart, and their pixels `across`.
MG_INLINE void transform(const int window, const int back, Vector *pixels, int64 down, int64 across, Vector *spectra,
                         int64 plane) {
    Vector half[SIDE][SIDE];
    for (int i = 0; i < (back ? SIDE : window); i++) {
        if (back) evaluate_back(window, &half[0][i], SIDE, spectra + i * SIDE * plane, plane);
        else if (window == SIDE) interpolate_back(&half[0][i], SIDE, pixels + i * down, across);
        else evaluate(window, &half[0][i], SIDE, pixels + i * down, across);
    }
    for (int j = 0; j < (back ? window : SIDE); j++) {
        if (back) evaluate_back(window, pixels + j * across, down, half[j], 1);
        else if (window == SIDE) interpolate_back(spectra + j * plane, SIDE * plane, half[j], 1);
        else evaluate(window, spectra + j * plane, SIDE * plane, half[j], 1);
    }
}

// For some strips of one image, and one vector of channels.
MG_INLINE void transform_strips(const Planes *t, const int back, float *planes, int64 channels, int64 first,
                                int64 strips, Vector *spectra, int64 line, int64 plane, Vector *flat) {
    if (t->role >= FILTERS) {
        const int way = t->role == FILTERS ? 1 : -1;
        if (!back) transpose((float *)flat, LANES, planes, t->channel_stride, channels, 9, 1);
        transform(3, back, flat + 4 - 4 * way, 3 * way, way, spectra, plane);
        if (back) transpose(planes, t->channel_stride, (float *)flat, LANES, 9, channels, 0);
        return;
    }
    const int64 overlap = t->role == IMAGES ? SIDE - TILE : 0, tall = strips * TILE + overlap,
                wide = t->across * TILE + overlap;
    const int64 start = first * TILE - t->pad_top, top = start > 0 ? start : 0, end = mg_fewer(start + tall, t->height);
    const int64 count = (end - top) * t->width;
    const int is_padded = tall != end - top || wide != t->width;
    Vector zero = {0}, *padded = is_padded ? flat + count : flat;
    if (!back) transpose((float *)flat, LANES, planes + top * t->width, t->channel_stride, channels, count, 1);
    for (int64 y = start; is_padded && !back && y < start + tall; y++) {
        for (int64 x = -t->pad_left; x < wide - t->pad_left; x++) {
            const int is_inside = y >= top && y < end && x >= 0 && x < t->width;
            padded[(y - start) * wide + x + t->pad_left] = is_inside ? flat[(y - top) * t->width + x] : zero;
        }
    }
    for (int64 y = 0; y < strips * TILE; y += TILE) {
        for (int64 x = 0; x < t->across * TILE; x += TILE, spectra += line) {
            if (!back && t->role == IMAGES) transform(SIDE, 0, padded + y * wide + x, wide, 1, spectra, plane);
            else transform(TILE, back, padded + y * wide + x, wide, 1, spectra, plane);
        }
    }
    for (int64 y = 0; is_padded && back && y < end - top; y++)
        for (int64 x = 0; x < t->width; x++) flat[y * t->width + x] = load_once((float *)&padded[y * wide + x]);
    if (back) transpose(planes + top * t->width, t->channel_stride, (float *)flat, LANES, count, channels, 0);
}

MG_INLINE void transform_block(const Planes *t, const int back, float *array, const Block *b, char *scratch) {
    // The inner loop moves through memory in the smaller steps.
    const int64 at_once = t->image_stride < t->channel_stride ? LANES : b->channels;
    for (int64 group = 0; group < b->channels; group += at_once) {
        for (int64 done = 0, strips; done < b->strips; done += strips) {
            const int64 image = (b->strip + done) / t->down, first = (b->strip + done) % t->down;
            strips = mg_fewer(t->down - first, b->strips - done);
            for (int64 c = group; c < mg_fewer(group + at_once, b->channels); c += LANES) {
                transform_strips(t, back, array + image * t->image_stride + (b->channel + c) * t->channel_stride,
                                 mg_fewer(LANES, b->channels - c), first, strips,
                                 (Vector *)(b->spectra + done * t->across * b->line + c), b->line / LANES,
                                 b->plane / LANES, (Vector *)scratch);
            }
        }
    }
}

static __attribute__((noinline)) void to_spectra(const Planes *t, char *array, const Block *b, char *scratch) {
    transform_block(t, 0, (float *)array, b, scratch);
}

// Lines and planes are a little longer than they need be, or they would evict each other from the cache.
static Block block_of(const Planes *t, int64 strip, int64 strips, int64 channel, int64 channels, char **scratch) {
    Block b = {strip, strips, channel, channels, .tiles = strips * t->across, .line = whole_vectors(channels) | 16};
    b.plane = (b.tiles * b.line) | 16;
    b.spectra = take_floats(scratch, POINTS * b.plane);
    return b;
}

// Pointers: a, b, and a c for each part of the depth.
MG_TASK(mg_winograd) {
    const Winograd *w = (const Winograd *)n;
    const int64 tall = ceil_divide(w->rows, w->rows_per_task), wide = ceil_divide(w->columns, w->columns_per_task);
    const int64 row = task / wide % tall * w->rows_per_task, column = task % wide * w->columns_per_task,
                part = task / wide / tall;
    const int64 rows = mg_fewer(w->rows_per_task, w->rows - row),
                columns = mg_fewer(w->columns_per_task, w->columns - column);
    const int64 start = part * w->depth_per_part, end = mg_fewer(start + w->depth_per_part, w->depth);
    const int turned = w->c.role == FILTERS;
    const Block c = block_of(&w->c, row, rows, column, columns, &scratch);
    for (int64 k = start; k < end; k += w->depth_at_once) {
        char *rest = scratch;
        const int64 depth = mg_fewer(w->depth_at_once, end - k);
        const Block a =
            turned ? block_of(&w->a, k, depth, row, rows, &rest) : block_of(&w->a, row, rows, k, depth, &rest);
        const Block b = block_of(&w->b, k, depth, column, columns, &rest);
        to_spectra(&w->a, p[0], &a, rest);
        to_spectra(&w->b, p[1], &b, rest);
        for (int point = 0; point < POINTS; point++) {
            multiply((Strip){
                .a = a.spectra + point * a.plane, .a_down = turned ? 1 : a.line, .a_across = turned ? a.line : 1,
                .b = b.spectra + point * b.plane, .b_down = b.line, .c = c.spectra + point * c.plane, .c_down = c.line,
                .rows = c.tiles, .columns = whole_vectors(columns), .depth = b.tiles, .adds = k > start,
            });
        }
    }
    transform_block(&w->c, 1, (float *)p[2] + part * w->rows * w->c.image_stride, &c, scratch);
}
