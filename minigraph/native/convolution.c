// float32 convolutions with stride 1, without copying each window.
//
// In a padded image that is read as one long row, the element that filter tap (c, i, j) meets is always the same
// distance from the output's position. So each tap is a row of a matrix product that needs only an offset. The
// positions beyond each output row's end are computed too, and dropped.

typedef struct {
    int64 images, channels, height, width;
    int64 filters, tall, wide, pad_top, pad_left;
    int64 images_per_task, images_at_once, filters_per_task;
} Convolution;

typedef struct {
    int64 line, plane, taps, out_height, out_width;
    int64 positions;  // from an output plane's first element to its last, along padded lines
    int64 padded_positions;
} Geometry;

MG_INLINE int64 row_of_b(const Strip *s, int64 k) { return s->b_rows[k]; }

static Geometry geometry_of(const Convolution *c) {
    Geometry g = {.line = c->width + 2 * c->pad_left, .taps = c->channels * c->tall * c->wide};
    g.plane = g.line * (c->height + 2 * c->pad_top);
    g.out_height = c->height + 2 * c->pad_top - c->tall + 1, g.out_width = g.line - c->wide + 1;
    g.positions = (g.out_height - 1) * g.line + g.out_width;
    g.padded_positions = (g.positions + 15) / 16 * 16;
    return g;
}

// A task has some images, and some of the filters. Tasks with the same images make one part of a gradient.
typedef struct { int64 part, first, end, filter, filters; } Share;

static Share share_of(const Convolution *c, int64 task) {
    const int64 groups = ceil_divide(c->filters, c->filters_per_task), part = task / groups,
                filter = task % groups * c->filters_per_task;
    return (Share){part, part * c->images_per_task, mg_fewer((part + 1) * c->images_per_task, c->images), filter,
                   mg_fewer(c->filters_per_task, c->filters - filter)};
}

// Takes the next part of the scratch memory, as zeros. convolutions.py adds up the same sizes.
static void *take_zeros(char **scratch, int64 bytes) {
    void *part = memset(*scratch, 0, bytes);
    *scratch += (bytes + 63) / 64 * 64;
    return part;
}

static const int64 *tap_offsets(const Convolution *c, const Geometry *g, char **scratch) {
    int64 *offsets = take_zeros(scratch, 8 * g->taps), *next = offsets;
    for (int64 channel = 0; channel < c->channels; channel++)
        for (int64 i = 0; i < c->tall; i++)
            for (int64 j = 0; j < c->wide; j++) *next++ = channel * g->plane + i * g->line + j;
    return offsets;
}

// Copies planes of height × width between two spacings.
static void copy_planes(float *to, int64 to_plane, int64 to_line, const float *from, int64 from_plane, int64 from_line,
                        int64 planes, int64 height, int64 width) {
    for (int64 plane = 0; plane < planes; plane++)
        for (int64 y = 0; y < height; y++)
            copy_floats(to + plane * to_plane + y * to_line, from + plane * from_plane + y * from_line, width);
}

static void pad_images(const Convolution *c, const Geometry *g, float *padded, const float *x, int64 first,
                       int64 count) {
    const int64 plane = c->height * c->width;
    copy_planes(padded + c->pad_top * g->line + c->pad_left, g->plane, g->line, x + first * c->channels * plane, plane,
                c->width, count * c->channels, c->height, c->width);
}

// Pointers: images, filters, result.
MG_TASK(mg_convolve) {
    const Convolution *c = (const Convolution *)n;
    const Geometry g = geometry_of(c);
    const int64 *offsets = tap_offsets(c, &g, &scratch), out_plane = g.out_height * g.out_width;
    float *padded = take_zeros(&scratch, 4 * (c->channels * g.plane + 16)), *sums = (float *)scratch;
    const Share own = share_of(c, task);
    for (int64 image = own.first; image < own.end; image++) {
        pad_images(c, &g, padded, (const float *)p[0], image, 1);
        for (int64 j = 0, columns; j < g.padded_positions; j += columns) {
            const int64 left = g.padded_positions - j;  // a last strip of one vector would be slow, so share it out
            columns = left == TILE_COLUMNS + LANES ? left - 2 * LANES : mg_fewer(TILE_COLUMNS, left);
            multiply_strip(&(Strip){
                .a = (const float *)p[1] + own.filter * g.taps, .b = padded + j, .c = sums + j, .b_rows = offsets,
                .a_down = g.taps, .a_across = 1, .c_down = g.padded_positions,
                .rows = own.filters, .columns = columns, .depth = g.taps,
            });
        }
        copy_planes((float *)p[2] + (image * c->filters + own.filter) * out_plane, out_plane, g.out_width, sums,
                    g.padded_positions, g.line, own.filters, g.out_height, g.out_width);
    }
}

enum { DOT_FILTERS = TILE_VECTORS == 4 ? 4 : 2, DOT_TAPS = 5 };

// One filter's gradient planes times one tap's shifted images, at the positions that are not dropped.
static __attribute__((cold, noinline)) float plain_dot(const Convolution *c, const Geometry *g, const float *x,
                                                       const float *gradient, int64 count) {
    double sum = 0;
    for (int64 image = 0; image < count && sum == sum; image++) {
        for (int64 y = 0; y < g->out_height; y++)
            for (int64 j = y * g->line; j < y * g->line + g->out_width; j++) sum += gradient[j] * x[j];
        x += c->channels * g->plane, gradient += c->filters * g->padded_positions;
    }
    return sum;
}

// Adds the dot products of a few filters' gradient planes with a few taps' shifted images to `sums`.
static void dot_tile(const Convolution *c, const Geometry *g, const float *images, const float *gradients, int64 count,
                     const int64 *offsets, int64 filter, int64 tap, float *sums) {
    Vector dots[DOT_FILTERS][DOT_TAPS];
    int64 of_filter[DOT_FILTERS], of_tap[DOT_TAPS];  // a tile that overhangs repeats the last one
    UNROLLED for (int k = 0; k < DOT_TAPS; k++) of_tap[k] = offsets[mg_fewer(tap + k, g->taps - 1)];
    UNROLLED for (int f = 0; f < DOT_FILTERS; f++) {
        of_filter[f] = mg_fewer(filter + f, c->filters - 1) * g->padded_positions;
        UNROLLED for (int k = 0; k < DOT_TAPS; k++) dots[f][k] = (Vector){0};
    }
    for (int64 image = 0; image < count; image++) {
        const float *x = images + image * c->channels * g->plane;
        const float *gradient = gradients + image * c->filters * g->padded_positions;
        for (int64 j = 0; j < g->padded_positions; j += LANES) {
            Vector slopes[DOT_FILTERS];
            UNROLLED for (int f = 0; f < DOT_FILTERS; f++) slopes[f] = load_once(gradient + of_filter[f] + j);
            UNROLLED for (int k = 0; k < DOT_TAPS; k++) {
                const Vector pixels = load_once(x + of_tap[k] + j);
                UNROLLED for (int f = 0; f < DOT_FILTERS; f++) dots[f][k] += slopes[f] * pixels;
            }
        }
    }
    float lanes[DOT_FILTERS][DOT_TAPS][LANES];
    UNROLLED for (int f = 0; f < DOT_FILTERS; f++)
        UNROLLED for (int k = 0; k < DOT_TAPS; k++) *(Vector *)lanes[f][k] = dots[f][k];
    for (int64 f = 0; f < mg_fewer(DOT_FILTERS, c->filters - filter); f++) {
        for (int64 k = 0; k < mg_fewer(DOT_TAPS, g->taps - tap); k++) {
            float *lane = lanes[f][k];
            UNROLLED for (int half = LANES / 2; half; half /= 2)
                UNROLLED for (int j = 0; j < half; j++) lane[j] += lane[j + half];
            if (lane[0] != lane[0])  // perhaps only from an infinite pixel times the 0 of a dropped position
                lane[0] =
                    plain_dot(c, g, images + offsets[tap + k], gradients + (filter + f) * g->padded_positions, count);
            sums[(filter + f) * g->taps + tap + k] += lane[0];
        }
    }
}

// Pointers: images, the gradient by the result, and a gradient by the filters for each part.
MG_TASK(mg_filter_gradient) {
    const Convolution *whole = (const Convolution *)n;
    const Share own = share_of(whole, task);
    Convolution c = *whole;  // as if it had only this task's filters
    c.filters = own.filters;
    const Geometry g = geometry_of(&c);
    const int64 *offsets = tap_offsets(&c, &g, &scratch), out_plane = g.out_height * g.out_width;
    float *images = take_zeros(&scratch, 4 * (c.images_at_once * c.channels * g.plane + 16));
    float *gradients = take_zeros(&scratch, 4 * c.images_at_once * c.filters * g.padded_positions);
    float *sums = memset((float *)p[2] + (own.part * whole->filters + own.filter) * g.taps, 0, 4 * c.filters * g.taps);
    for (int64 first = own.first; first < own.end; first += c.images_at_once) {
        const int64 count = mg_fewer(c.images_at_once, own.end - first);
        pad_images(&c, &g, images, (const float *)p[0], first, count);
        for (int64 i = 0; i < count; i++) {
            const float *from = (const float *)p[1] + ((first + i) * whole->filters + own.filter) * out_plane;
            copy_planes(gradients + i * c.filters * g.padded_positions, g.padded_positions, g.line, from, out_plane,
                        g.out_width, c.filters, g.out_height, g.out_width);
        }
        for (int64 filter = 0; filter < c.filters; filter += DOT_FILTERS)
            for (int64 tap = 0; tap < g.taps; tap += DOT_TAPS)
                dot_tile(&c, &g, images, gradients, count, offsets, filter, tap, sums);
    }
}

typedef struct { int64 parts, length; } Parts;

// Adds up the tasks' parts, in order.
MG_TASK(mg_add_parts) {
    const int64 parts = ((const Parts *)n)->parts, count = ((const Parts *)n)->length;
    const float *restrict from = (const float *)p[0];
    float *restrict to = memcpy(p[1], from, 4 * count);
    for (int64 part = 1; part < parts; part++)
        for (int64 j = 0; j < count; j++) to[j] += from[part * count + j];
}
