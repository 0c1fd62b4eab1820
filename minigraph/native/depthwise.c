// Depthwise convolution and its gradients. A vector holds one place in many channels, so any stride vectorizes.

enum { FORWARD, BY_IMAGES, BY_FILTERS };
enum { PLACES_AT_ONCE = 4 };  // so that their sums do not wait for each other

typedef struct {
    int64 gives, images, channels, height, width, out_height, out_width;
    int64 tall, wide, stride_down, stride_across, gap_down, gap_across;
    int64 pad_top, pad_left, padded_height, padded_width, groups_per_task;
} Depthwise;

// The places are those of the results' windows in the padded image, and the taps lie within a window.
typedef struct { const int64 *places, *taps; int64 place_count, tap_count; Vector *padded, *filters, *results; } Group;

static void find_results(const Group *g) {
    for (int64 at = 0; at < g->place_count; at += PLACES_AT_ONCE) {
        Vector sums[PLACES_AT_ONCE] = {0};
        for (int64 t = 0; t < g->tap_count; t++)
            UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) sums[i] += g->filters[t] * g->padded[g->places[at + i] + g->taps[t]];
        UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) g->results[at + i] = sums[i];
    }
}

static void send_back(const Group *g) {
    for (int64 start = 0; start < g->place_count; start += 32) {
        for (int64 t = 0; t < g->tap_count; t++) {
            const Vector weight = g->filters[t], *results = g->results;
            Vector *shifted = g->padded + g->taps[t];
            const int64 *places = g->places, end = mg_fewer(start + 32, g->place_count);
            for (int64 at = start; at < end; at++) shifted[places[at]] += weight * results[at];
        }
    }
}

static void find_filters(const Group *g) {
    memset(g->filters, 0, sizeof(Vector) * (g->tap_count + 2));
    for (int64 start = 0; start < g->place_count; start += 64) {
        for (int64 t = 0; t < g->tap_count; t += 3) {
            Vector sums[3] = {0};
            for (int64 at = start; at < mg_fewer(start + 64, g->place_count); at++)
                UNROLLED for (int i = 0; i < 3; i++) sums[i] += g->results[at] * g->padded[g->places[at] + g->taps[t + i]];
            UNROLLED for (int i = 0; i < 3; i++) g->filters[t + i] += sums[i];
        }
    }
}

// Pointers: two of the images, the filters and the results, in that order, and then the third.
// Each image gives a gradient of its own by the filters.
MG_TASK(mg_depthwise) {
    const Depthwise *d = (const Depthwise *)n;
    const int64 plane = d->height * d->width, padded_plane = d->padded_height * d->padded_width;
    const int64 place_count = d->out_height * d->out_width, tap_count = d->tall * d->wide;
    Vector *padded = (Vector *)scratch, *pixels = padded + padded_plane, *filters = pixels + plane;
    Vector *results = filters + tap_count + 2, *inside = padded + d->pad_top * d->padded_width + d->pad_left;
    int64 *places = (int64 *)(results + place_count + PLACES_AT_ONCE), *taps = places + place_count + PLACES_AT_ONCE;
    memset(places, 0, 8 * (place_count + PLACES_AT_ONCE + tap_count + 2));  // loops that overhang read the first
    for (int64 y = 0, at = 0; y < d->out_height; y++)
        for (int64 x = 0; x < d->out_width; x++) places[at++] = y * d->stride_down * d->padded_width + x * d->stride_across;
    for (int64 t = 0; t < tap_count; t++) taps[t] = t / d->wide * d->gap_down * d->padded_width + t % d->wide * d->gap_across;
    const Group g = {places, taps, place_count, tap_count, padded, filters, results};

    const int64 groups = ceil_divide(d->channels, LANES), begin = task * d->groups_per_task;
    for (int64 at = begin; at < mg_fewer(begin + d->groups_per_task, d->images * groups); at++) {
        const int64 channel = at % groups * LANES, count = mg_fewer(LANES, d->channels - channel);
        const int64 first = at / groups * d->channels + channel;
        float *x = (float *)p[d->gives == BY_IMAGES ? 2 : 0] + first * plane;
        float *y = (float *)p[d->gives == FORWARD ? 2 : 1] + first * place_count;
        if (at == begin || d->gives == BY_IMAGES) memset(padded, 0, sizeof(Vector) * padded_plane);
        if (d->gives != BY_IMAGES) {
            transpose((float *)pixels, LANES, x, plane, count, plane, 1);
            for (int64 i = 0; i < d->height; i++)
                for (int64 j = 0; j < d->width; j++) inside[i * d->padded_width + j] = load_once((float *)&pixels[i * d->width + j]);
        }
        if (d->gives != BY_FILTERS)
            transpose((float *)filters, LANES, (float *)p[d->gives == FORWARD] + channel * tap_count, tap_count, count, tap_count, 1);
        if (d->gives != FORWARD) transpose((float *)results, LANES, y, place_count, count, place_count, 1);

        if (d->gives == FORWARD) {
            find_results(&g);
            transpose(y, place_count, (float *)results, LANES, place_count, count, 0);
        } else if (d->gives == BY_IMAGES) {
            send_back(&g);
            for (int64 i = 0; i < d->height; i++)
                for (int64 j = 0; j < d->width; j++) pixels[i * d->width + j] = load_once((float *)&inside[i * d->padded_width + j]);
            transpose(x, plane, (float *)pixels, LANES, plane, count, 0);
        } else {
            find_filters(&g);
            transpose((float *)p[2] + first * tap_count, tap_count, (float *)filters, LANES, tap_count, count, 0);
        }
    }
}
