"""What can be taken out of minidl's kernels without a fault or a wrong result, and why it stays. See mutants.py."""

REASONS = {
    "It only saves time: it skips work whose results are masked, or are not stored, further on.": [
        "flash_attention: min(keys, first + kept + lead)",
        "flash_attention: first_key < ours + together + lead",
        "flash_query_gradient: min(keys, first + kept + lead)",
        "flash_query_gradient: first_key < ours + together + lead",
        "flash_key_gradient: first_query + span + lead <= ours",
        "hide_keys: first_key + span <= min(keys, last_seen + 1)",
        "hide_queries: first_key + 16 <= min(keys, last_seen + 1)",
        "tiled_attention: min(keys, first + TILE + lead)",
        "tiled_query_gradient: min(keys, first + TILE + lead)",
        "add_weighted: column + 4 * cuda.threadIdx.x < y.shape[3]",
        "few_rows_matmul: column >= n",
        "shared_matmul: row >= row_end",
        "register_matmul: row >= row_end",
        "tensor_matmul: row >= row_end",
        "find_tile: splits > 1",
        "place_keys_kernel: min(start + chunk, len(keys))",
    ],
    "It only saves time: it skips a copy that has its own bounds check, and would write nothing but zeros.": [
        "flash_attention: first_key + span < end",
        "flash_query_gradient: first_key + span < end",
        "tensor_matmul: ahead < end",
    ],
    "It keeps a distance inside an int32, which matters only on an axis of more than 2**31 elements.": [
        "hide_keys: max(min(last_seen + (my_lane() >> 2) - key, span), -span)",
        "hide_keys: min(last_seen + (my_lane() >> 2) - key, span)",
        "hide_queries: max(min(last_seen + 2 * (my_lane() & 3) - key, 16), -span - 1)",
        "hide_queries: min(last_seen + 2 * (my_lane() & 3) - key, 16)",
        "fetch: min(side_end - first, side)",
        "fetch: min(end - depth, depths)",
        "copy_tile: min(row_end - row, rows)",
        "store_sums: min(column_end - column, columns)",
    ],
    "It keeps a length from being negative, or from overflowing. A loop over such a length does nothing either way.": [
        "flash_attention: max(min(keys, first + kept + lead), 0)",
        "flash_query_gradient: max(min(keys, first + kept + lead), 0)",
        "extent: max(min(min(past[0], keys) + q.shape[1], keys), 0)",
        "extent: min(past[0], keys)",
        "find_tile: max(depth_end - depth, 0)",
    ],
    "A query beyond the end is all zeros, so its weight matters only if that overflows, and inf * 0 makes a NaN.": [
        "tiled_key_gradient: query < q.shape[1]",
    ],
    "Spare groups have returned by then. A barrier that they skip is against the rules, but only a warning here.": [
        "wait_for_group: cuda.blockDim.x > WARP",
    ],
    "A block that meets no tile would end with a copy on its way. Nothing reads it: the wait is a precaution.": [
        "flash_attention: wait_for_copies(0) #2",
        "flash_query_gradient: wait_for_copies(0) #2",
        "flash_key_gradient: wait_for_copies(0) #2",
    ],
}
SURVIVORS = [name for names in REASONS.values() for name in names]
