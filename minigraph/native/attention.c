// Attention and its gradient, for a block of queries at a time, so that memory grows only with the length.
//
// A block's scores are kept with a line for each key and a lane for each query. So the softmax needs no sums across
// lanes, and the scores are already laid out as the right factor of the next product.

enum { QUERIES = 64, KEYS_AT_ONCE = 96 };

typedef struct { int64 outer_stride, head_stride, line; } Heads;
typedef struct {
    int64 outer, heads, queries, keys, width, value_width;
    int64 parts, causal, has_mask, mask_columns, interleaves;
    Heads q, k, v, mask, output_grad;
} Attention;

// What a task knows: it has one head, and every `parts`-th block of its queries.
typedef struct {
    const Attention *a;
    int64 outer, head, part;
    const float *q, *mask;
    float *keys, *values, *spoiled;  // copies, and for each key 0 or NaN
    float *query_lines, *query_lanes, *scores;
    int64 first, count, lanes, seen;  // the block's queries, and how many keys they may see
    float scale;
} Head;

MG_INLINE int64 row_of_b(const Strip *s, int64 k) { return k * s->b_down; }

static const float *head_of(const Head *h, const char *array, const Heads *form) {
    return (const float *)array + h->outer * form->outer_stride + h->head * form->head_stride;
}

// Copies lines, padded to whole vectors. In a product a weight of 0 would not hide a NaN or an infinity. So given
// `spoiled`, each becomes 0, and its line's entry there becomes NaN, which is added to the scores that are shown.
static void copy_lines(float *to, const float *from, int64 line, int64 count, int64 width, float *spoiled) {
    for (int64 i = 0; i < count; i++, from += line) {
        Vector nans = {0};
        for (int64 j = 0; j < width; j += LANES, to += LANES) {
            const Vector x = j + LANES <= width ? VECTOR_AT(from + j) : load_first(from + j, width - j);
            VECTOR_AT(to) = spoiled ? (Vector)((Integers)x & (x - x == 0)) : x;
            nans += x - x;
        }
        if (spoiled) spoiled[i] += sum_of_lanes(nans);
    }
}

// Pointers: q, k, v and the mask, which is added to the scores.
static Head start_head(char *const *p, const Attention *a, int64 task, char **scratch) {
    Head h = {a, .outer = task / a->parts / a->heads, .head = task / a->parts % a->heads, .part = task % a->parts};
    h.q = head_of(&h, p[0], &a->q), h.mask = a->has_mask ? head_of(&h, p[3], &a->mask) : NULL;
    h.scale = 1 / sqrtf(a->width);
    h.keys = take_floats(scratch, a->keys * whole_vectors(a->width));
    h.values = take_floats(scratch, a->keys * whole_vectors(a->value_width));
    h.spoiled = memset(take_floats(scratch, a->keys), 0, 4 * a->keys);
    h.query_lines = take_floats(scratch, QUERIES * whole_vectors(a->width));
    h.query_lanes = take_floats(scratch, QUERIES * (a->width + a->value_width));
    h.scores = take_floats(scratch, QUERIES * a->keys);
    float *spoiled = a->causal || a->has_mask ? h.spoiled : NULL;
    copy_lines(h.keys, head_of(&h, p[1], &a->k), a->k.line, a->keys, a->width, spoiled);
    copy_lines(h.values, head_of(&h, p[2], &a->v), a->v.line, a->keys, a->value_width, spoiled);
    return h;
}

// The parts take blocks there and back again, since later queries see more keys. Returns 0 after the last.
static int choose_block(Head *h, int64 round) {
    const Attention *a = h->a;
    h->first = QUERIES * (round * a->parts + (round % 2 ? a->parts - 1 - h->part : h->part));
    h->count = mg_fewer(QUERIES, a->queries - h->first), h->lanes = whole_vectors(h->count);
    h->seen = a->causal ? mg_fewer(a->keys, h->first + h->count) : a->keys;
    return h->count > 0;
}

// result[key][query] = lines[key] · lanes[:, query]
static void against_keys(const Head *h, float *result, const float *lines, const float *lanes, int64 width) {
    multiply((Strip){.a = lines, .a_down = whole_vectors(width), .a_across = 1, .b = lanes, .b_down = QUERIES,
                     .c = result, .c_down = QUERIES, .rows = h->seen, .columns = h->lanes, .depth = width});
}

// This head's first line in a result, which is (part, outer, head, time, width), or has time before head.
static float *first_line(const Head *h, char *result, int64 part, int64 time, int64 width) {
    const Attention *a = h->a;
    return (float *)result +
           ((part * a->outer + h->outer) * a->heads * time + h->head * (a->interleaves ? 1 : time)) * width;
}

MG_INLINE int64 result_line(const Head *h, int64 width) { return h->a->interleaves ? h->a->heads * width : width; }

// result[query] = the sum over the keys of weights[key][query] · lines[key]
static void over_keys(const Head *h, char *result, const float *weights, const float *lines, int64 width) {
    float *first = first_line(h, result, 0, h->a->queries, width) + h->first * result_line(h, width);
    multiply((Strip){.a = weights, .a_down = 1, .a_across = QUERIES, .b = lines, .b_down = whole_vectors(width),
                     .c = first, .c_down = result_line(h, width), .rows = h->count, .columns = width,
                     .depth = h->seen});
}

// sums[key] += the sum over the queries of weights[key][query] · lines[query]
static void over_queries(const Head *h, float *sums, const float *weights, const float *lines, int64 width) {
    const int64 line = whole_vectors(width);
    multiply((Strip){.a = weights, .a_down = QUERIES, .a_across = 1, .b = lines, .b_down = line,
                     .c = sums, .c_down = line, .rows = h->seen, .columns = line, .depth = h->count, .adds = 1});
}

#define EACH_QUERY _Pragma("omp simd") for (int j = 0; j < QUERIES; j++)

MG_INLINE int first_to_see(const Head *h, int64 key) { return h->a->causal && key > h->first ? key - h->first : 0; }

// The block's part of the mask, laid out as the scores are. A mask with one column holds for every key.
static void load_mask(const Head *h, float *masks) {
    const int64 line = h->a->mask.line, columns = mg_fewer(h->a->mask_columns, h->seen);
    transpose(masks, QUERIES, h->mask + h->first * line, line, h->count, columns, 1);
    for (int64 key = columns; key < h->seen; key++) copy_floats(masks + key * QUERIES, masks, h->lanes);
}

// Turns the block's scores into weights. If there is a mask, its part is left in `masks`.
static void find_weights(const Head *h, float *restrict masks) {
    const Attention *a = h->a;
    float *restrict scores = h->scores, spoiled[QUERIES] = {0}, largest[QUERIES], factor[QUERIES];
    copy_lines(h->query_lines, h->q + h->first * a->q.line, a->q.line, h->count, a->width, h->mask ? spoiled : NULL);
    transpose(h->query_lanes, QUERIES, h->query_lines, whole_vectors(a->width), h->count, a->width, 1);
    against_keys(h, scores, h->keys, h->query_lanes, a->width);
    if (h->mask) load_mask(h, masks);

    const float scale = h->scale;
    const int count = h->count;
    EACH_QUERY largest[j] = -INFINITY;
    for (int64 key = 0; key < h->seen; key++) {
        float *restrict line = scores + key * QUERIES;
        const float nan_or_0 = h->spoiled[key], *restrict mask = masks + key * QUERIES;
        const int from = first_to_see(h, key);
        EACH_QUERY line[j] = (j >= from) & (j < count) ? line[j] * scale + nan_or_0 : -INFINITY;
        if (h->mask)
            EACH_QUERY line[j] =
                (j >= from) & (j < count) & (mask[j] != -INFINITY) ? line[j] + spoiled[j] + mask[j] : -INFINITY;
        EACH_QUERY largest[j] = line[j] > largest[j] ? line[j] : largest[j];
    }
    EACH_QUERY largest[j] = largest[j] == -INFINITY ? 0 : largest[j];

    double total[QUERIES] = {0};
    for (int64 start = 0; start < h->seen; start += KEYS_AT_ONCE) {
        float part[QUERIES] = {0};
        for (float *line = scores + start * QUERIES; line < scores + mg_fewer(start + KEYS_AT_ONCE, h->seen) * QUERIES;
             line += QUERIES)
            EACH_QUERY part[j] += line[j] = mg_exp_negative_float(line[j] == INFINITY ? 0 : line[j] - largest[j]);
        EACH_QUERY total[j] += part[j];
    }
    EACH_QUERY factor[j] = total[j] == 0 ? 0 : 1 / (float)total[j];
    for (float *line = scores; line < scores + h->seen * QUERIES; line += QUERIES) EACH_QUERY line[j] *= factor[j];
}

// Pointers: the inputs, and then the result.
MG_TASK(mg_attend) {
    const Attention *a = (const Attention *)n;
    Head h = start_head(p, a, task, &scratch);
    for (int64 round = 0; choose_block(&h, round); round++) {
        find_weights(&h, (float *)scratch);
        over_keys(&h, p[3 + a->has_mask], h.scores, h.values, a->value_width);
    }
}

// From the gradient by the weights to that by the products of queries and keys, which is exactly 0 where hidden.
// Where one weight is near 1, its slope would cancel with the mean. So slopes are measured from that one, the `top`.
static void through_softmax(const Head *h, float *restrict slopes, const float *restrict masks) {
    const float *restrict weights = h->scores, scale = h->scale;
    double total[QUERIES] = {0};
    float top[QUERIES] = {0}, mean[QUERIES];
    for (int64 at = 0; at < h->seen * QUERIES; at += QUERIES)
        EACH_QUERY top[j] = weights[at + j] > 0.75f ? slopes[at + j] : top[j];
    for (int64 start = 0; start < h->seen; start += KEYS_AT_ONCE) {
        float part[QUERIES] = {0};
        for (int64 at = start * QUERIES; at < mg_fewer(start + KEYS_AT_ONCE, h->seen) * QUERIES; at += QUERIES)
            EACH_QUERY part[j] += weights[at + j] * (slopes[at + j] - top[j]);
        EACH_QUERY total[j] += part[j];
    }
    EACH_QUERY mean[j] = total[j];
    for (int64 key = 0, at = 0; key < h->seen; key++, at += QUERIES) {
        const int from = first_to_see(h, key);
        EACH_QUERY slopes[at + j] = j >= from ? weights[at + j] * (slopes[at + j] - top[j] - mean[j]) * scale : 0;
        if (h->mask) EACH_QUERY slopes[at + j] = masks[at + j] == -INFINITY ? 0 : slopes[at + j];
    }
}

static void store_part(const Head *h, char *result, const float *sums, int64 width) {
    float *to = first_line(h, result, h->part, h->a->keys, width);
    for (int64 key = 0; key < h->a->keys; key++)
        copy_floats(to + key * result_line(h, width), sums + key * whole_vectors(width), width);
}

// Pointers: the inputs, the gradient by the result, the gradient by q, and each part's gradients by k and v.
MG_TASK(mg_attend_back) {
    const Attention *a = (const Attention *)n;
    Head h = start_head(p, a, task, &scratch);
    p += 3 + a->has_mask;
    const int64 key_floats = a->keys * whole_vectors(a->width), value_floats = a->keys * whole_vectors(a->value_width);
    float *by_keys = memset(take_floats(&scratch, key_floats), 0, 4 * key_floats);
    float *by_values = memset(take_floats(&scratch, value_floats), 0, 4 * value_floats);
    float *grad_lines = take_floats(&scratch, QUERIES * whole_vectors(a->value_width));
    float *slopes = take_floats(&scratch, QUERIES * a->keys), *masks = (float *)scratch;
    float *grad_lanes = h.query_lanes + QUERIES * a->width;
    for (int64 round = 0; choose_block(&h, round); round++) {
        const float *grad = head_of(&h, p[0], &a->output_grad) + h.first * a->output_grad.line;
        copy_lines(grad_lines, grad, a->output_grad.line, h.count, a->value_width, NULL);
        transpose(grad_lanes, QUERIES, grad_lines, whole_vectors(a->value_width), h.count, a->value_width, 1);
        find_weights(&h, masks);
        over_queries(&h, by_values, h.scores, grad_lines, a->value_width);
        against_keys(&h, slopes, h.values, grad_lanes, a->value_width);
        through_softmax(&h, slopes, masks);
        over_queries(&h, by_keys, slopes, h.query_lines, a->width);
        over_keys(&h, p[1], slopes, h.keys, a->width);
    }
    store_part(&h, p[2], by_keys, a->width);
    store_part(&h, p[3], by_values, a->value_width);
}
