// Depthwise convolution and its gradients. A vector holds one place in many channels, so any stride vectorizes.

enum { FORWARD, BY_IMAGES, BY_FILTERS };
enum { PLACES_AT_ONCE = 4 };  // so that their sums do not wait for each other

typedef struct {
    int64 gives, images, channels, height, width, out_height, out_width;
    int64 tall, wide, stride_down, stride_across, gap_down, gap_across;
    int64 pad_top, pad_left, padded_height, padded_width, groups_per_task;
} Depthwise;

// The places are those of the results' windows in the padded image, and the taps lie within a window.
typedef struct {
    const int64 *places, *taps;
    int64 place_count, tap_count, pixels_per_place;
    Vector *padded, *filters, *results;
    const float *next_images, *next_results;  // the parts of those arrays that will be read or written next
} Group;

// Transposing would wait for memory, which is idle during the arithmetic. So that fetches ahead, place by place.
MG_INLINE void fetch(const Group *g, int64 first, int64 count) {
    for (int64 at = first * LANES; at < (first + count) * LANES; at += 16)
        __builtin_prefetch(g->next_results + at, 0, 2);
    const int64 step = LANES * g->pixels_per_place;
    for (int64 at = first * step; at < (first + count) * step; at += 16) __builtin_prefetch(g->next_images + at, 0, 2);
}

static void find_results(const Group *g) {
    for (int64 at = 0; at < g->place_count; at += PLACES_AT_ONCE) {
        Vector sums[PLACES_AT_ONCE] = {0};
        fetch(g, at, PLACES_AT_ONCE);
        const Vector *windows[PLACES_AT_ONCE];
        UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) windows[i] = g->padded + g->places[at + i];
        for (int64 t = 0; t < g->tap_count; t++)
            UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) sums[i] += g->filters[t] * windows[i][g->taps[t]];
        UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) g->results[at + i] = sums[i];
    }
}

static void send_back(const Group *g) {
    const Group own = *g;  // a copy that the stores cannot alias
    for (int64 at = 0; at < own.place_count; at += PLACES_AT_ONCE) {
        Vector slopes[PLACES_AT_ONCE], *windows[PLACES_AT_ONCE];
        fetch(&own, at, PLACES_AT_ONCE);
        UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++)
            slopes[i] = own.results[at + i], windows[i] = own.padded + own.places[at + i];
        for (int64 t = 0; t < own.tap_count; t++) {
            const Vector weight = own.filters[t];
            const int64 tap = own.taps[t];
            UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++) windows[i][tap] += weight * slopes[i];
        }
    }
}

static void find_filters(const Group *g) {
    const Group own = *g;
    memset(own.filters, 0, sizeof(Vector) * own.tap_count);
    for (int64 at = 0; at < own.place_count; at += PLACES_AT_ONCE) {
        Vector slopes[PLACES_AT_ONCE], *windows[PLACES_AT_ONCE];
        fetch(&own, at, PLACES_AT_ONCE);
        UNROLLED for (int i = 0; i < PLACES_AT_ONCE; i++)
            slopes[i] = own.results[at + i], windows[i] = own.padded + own.places[at + i];
        for (int64 t = 0; t < own.tap_count; t++) {
            Vector sum = slopes[0] * windows[0][own.taps[t]];
            UNROLLED for (int i = 1; i < PLACES_AT_ONCE; i++) sum += slopes[i] * windows[i][own.taps[t]];
            own.filters[t] += sum;
        }
    }
}

// Pointers: two of the images, the filters and the results, in that order, and then the third.
// Each image gives a gradient of its own by the filters.
MG_TASK(mg_depthwise) {
    const Depthwise *d = (const Depthwise *)n;
    const int64 plane = d->height * d->width, padded_plane = d->padded_height * d->padded_width;
    const int64 place_count = d->out_height * d->out_width, tap_count = d->tall * d->wide;
    // Loops overhang the places. There the results are zeros, and the windows lie in a spare plane of zeros.
    Vector *padded = (Vector *)scratch, *pixels = padded + 2 * padded_plane, *filters = pixels + plane;
    Vector *results = filters + tap_count, *inside = padded + d->pad_top * d->padded_width + d->pad_left;
    int64 *places = (int64 *)(results + place_count + PLACES_AT_ONCE), *taps = places + place_count + PLACES_AT_ONCE;
    for (int64 y = 0, at = 0; y < d->out_height; y++)
        for (int64 x = 0; x < d->out_width; x++)
            places[at++] = y * d->stride_down * d->padded_width + x * d->stride_across;
    for (int64 t = 0; t < tap_count; t++)
        taps[t] = t / d->wide * d->gap_down * d->padded_width + t % d->wide * d->gap_across;
    for (int64 at = place_count; at < place_count + PLACES_AT_ONCE; at++)
        places[at] = padded_plane, results[at] = (Vector){0};
    memset(padded + padded_plane, 0, sizeof(Vector) * (taps[tap_count - 1] + 1));
    Group g = {places, taps, place_count, tap_count, plane / place_count, padded, filters, results};

    const int64 groups = ceil_divide(d->channels, LANES), begin = task * d->groups_per_task;
    for (int64 at = begin; at < mg_fewer(begin + d->groups_per_task, d->images * groups); at++) {
        const int64 channel = at % groups * LANES, count = mg_fewer(LANES, d->channels - channel);
        const int64 first = at / groups * d->channels + channel;
        float *x = (float *)p[d->gives == BY_IMAGES ? 2 : 0] + first * plane;
        float *y = (float *)p[d->gives == FORWARD ? 2 : 1] + first * place_count;
        g.next_images = x + (d->gives != BY_IMAGES) * count * plane;
        g.next_results = y + (d->gives != FORWARD) * count * place_count;
        if (at == begin || d->gives == BY_IMAGES) memset(padded, 0, sizeof(Vector) * padded_plane);
        if (d->gives != BY_IMAGES) {
            transpose((float *)pixels, LANES, x, plane, count, plane, 1);
            for (int64 i = 0; i < d->height; i++)
                for (int64 j = 0; j < d->width; j++)
                    inside[i * d->padded_width + j] = load_once((float *)&pixels[i * d->width + j]);
        }
        if (d->gives != BY_FILTERS)
            transpose((float *)filters, LANES, (float *)p[d->gives == FORWARD] + channel * tap_count, tap_count, count,
                      tap_count, 1);
        if (d->gives != FORWARD) transpose((float *)results, LANES, y, place_count, count, place_count, 1);

        if (d->gives == FORWARD) {
            find_results(&g);
            transpose(y, place_count, (float *)results, LANES, place_count, count, 0);
        } else if (d->gives == BY_IMAGES) {
            send_back(&g);
            for (int64 i = 0; i < d->height; i++)
                for (int64 j = 0; j < d->width; j++)
                    pixels[i * d->width + j] = load_once((float *)&inside[i * d->padded_width + j]);
            transpose(x, plane, (float *)pixels, LANES, plane, count, 0);
        } else {
            find_filters(&g);
            transpose((float *)p[2] + first * tap_count, tap_count, (float *)filters, LANES, tap_count, count, 0);
        }
    }
}
