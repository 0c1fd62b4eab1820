"""The names at Hetu's top level that we leave out, each group with what to use."""

ADVICE = {
    "allgatherCommunicate_op allreduceCommunicate_op allreduceCommunicatep2p_op broadcastCommunicate_op "
    "groupallreduceCommunicate_op reduceCommunicate_op reducescatterCommunicate_op wrapped_mpi_nccl_init "
    "new_group_comm": "start the script with mpiexec, and dist.DataParallel places the collectives for you",
    "alltoall_op halltoall_op": "experts live on one device, where it changes nothing, so leave the call out",
    "parameterServerCommunicate_op parameterServerSparsePull_op get_worker_communicate scheduler_init scheduler_finish "
    "server_init server_finish worker_init worker_finish": "there is no parameter server, so use dist.DataParallel",
    "pipeline_send_op pipeline_receive_op dispatch DistConfig": "models are not split, so use dist.DataParallel",
    "distgcn_15d_op": "use csrmm_op on one device",
    "datah2d_op datad2h_op": "the executor moves feeds and results by itself, so leave the call out",
    "rcpu rgpu": "start a process on each host with mpiexec, and use dist.DataParallel",
    "quantize_op dequantize_op": "scale, and then use round, clip and astype",
    "alpt_embedding_lookup_op alpt_rounding_op alpt_scale_gradient_op assign_quantized_embedding_op "
    "quantized_embedding_lookup_op unified_quantized_embedding_lookup_op sparse_embedding_lookup_op": (
        "use embedding_lookup_op, on a table of float16 if it must be smaller"
    ),
    "assign_with_indexedslices_op sparse_set_op": "use assign(table, table.at[ids].set(values))",
    "unique_indices_op unique_indices_offsets_op deduplicate_lookup_op deduplicate_grad_op sum_sparse_gradient_op "
    "IndexedSlices": "an optimizer already sums the rows of embedding_lookup_op. To sum rows by id, use segment_sum",
    "learn_hash_op robe_hash_op robe_sign_op": "write the hash with *, + and % on int64 nodes",
    "param_clip_op": "run assign(variable, clip(variable, low, high)) after the train op, in a group of its own",
    "prune_low_magnitude_op": "use where(abs(x) < threshold, 0, x)",
    "argmax_partial_op group_topk_idx_op": "mask the other scores with where, and then use argmax or top_k",
    "min_dist_op": "use argmin of the distances",
    "sam_group_sum_op sam_max_op": "reshape the experts into groups, and use sum or max",
    "balance_assignment_op": "call scipy.optimize.linear_sum_assignment in an Op, or route with topk_idx_op",
    "GNNDataLoaderOp": "make a Variable without a value, and feed it each graph's arrays",
    "HetuConfig": "pass its settings to Executor",
    "HetuProfiler HetuSimulator NCCLProfiler": "use Executor.profile",
    "get_current_context": "use the ctx of a node that was made in the block",
    "DeviceGroup NodeStatus GraphStatus": "a graph runs on one device, so pass gpu(i), or use dist.DataParallel",
    "PlaceholderOp": "make one with Variable, and find those that hold values with variables(nodes)",
    "stream": "the executor orders and waits for its own work, and an op's compute is handed its stream",
    "BertTokenizer tokenizers": "use the tokenizers package",
}
