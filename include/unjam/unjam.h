#ifndef UNJAM_UNJAM_H
#define UNJAM_UNJAM_H

/* Unjam's C API (C99). It mirrors the C++ API, whose headers say more about each call.
 *
 * Unless a declaration says otherwise:
 * - Any thread may call a function, on any handle, also while other threads use that handle. A
 *   handle must not be in use while it is destroyed.
 * - It does not block.
 * - It returns UNJAM_OK, or a code whose cause unjam_last_error() names. A null pointer or a value
 *   out of range gives UNJAM_INVALID_ARGUMENT.
 * - It keeps no pointer that it is given, except to the buffers of a call.
 * - The caller owns each handle that it gets, and frees it with the matching _destroy function, in
 *   any order. After a failure the handle is null, and destroying null does nothing. */

#include <stddef.h>
#include <stdint.h>

#include "unjam/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* After codes 1 to 4 nothing was started, and the context and its groups stay usable.
 * A mismatch, a timeout, an abort or a lost peer ends the group on which it occurs. */
typedef int32_t unjam_status;
enum {
  UNJAM_OK = 0,
  UNJAM_INVALID_ARGUMENT = 1,
  UNJAM_INVALID_SETTING = 2,
  UNJAM_QUEUE_FULL = 3,
  UNJAM_OUT_OF_MEMORY = 4,
  UNJAM_MISMATCH = 5,
  UNJAM_TIMEOUT = 6,
  UNJAM_ABORTED = 7,
  UNJAM_PEER_LOST = 8,
  UNJAM_SYSTEM = 9
};

/* The cause of this thread's latest failure, or "". Valid until this thread's next failure. */
UNJAM_API const char* unjam_last_error(void);
/* "major.minor.patch", in static memory. */
UNJAM_API const char* unjam_version(void);
/* The GPUs that this process can use; 0 without a working driver. */
UNJAM_API int unjam_cuda_device_count(void);

typedef struct unjam_context unjam_context;
typedef struct unjam_group unjam_group;
typedef struct unjam_work unjam_work;
typedef struct unjam_batch unjam_batch;
typedef struct unjam_allocation unjam_allocation;

/* A cudaStream_t; null is CUDA's default stream. The CPU back end ignores it. */
typedef struct CUstream_st* unjam_stream;

/* ---- Describing a call ---- */

typedef int32_t unjam_collective;
enum {
  UNJAM_ALL_REDUCE = 0,
  UNJAM_REDUCE = 1,
  UNJAM_BROADCAST = 2,
  UNJAM_ALL_GATHER = 3,
  UNJAM_REDUCE_SCATTER = 4,
  UNJAM_GATHER = 5,
  UNJAM_SCATTER = 6,
  UNJAM_ALL_TO_ALL = 7,
  UNJAM_ALL_TO_ALL_UNEVEN = 8,
  UNJAM_SEND = 9,
  UNJAM_RECEIVE = 10,
  UNJAM_BARRIER = 11
};

typedef int32_t unjam_data_type;
enum {
  UNJAM_INT8 = 0,
  UNJAM_UINT8 = 1,
  UNJAM_INT16 = 2,
  UNJAM_UINT16 = 3,
  UNJAM_INT32 = 4,
  UNJAM_UINT32 = 5,
  UNJAM_INT64 = 6,
  UNJAM_UINT64 = 7,
  UNJAM_BOOL = 8,
  UNJAM_FLOAT8_E4M3 = 9,
  UNJAM_FLOAT8_E5M2 = 10,
  UNJAM_FLOAT16 = 11,
  UNJAM_BFLOAT16 = 12,
  UNJAM_FLOAT32 = 13,
  UNJAM_FLOAT64 = 14
};

/* The size of one element in bytes; 0 if there is no such type. */
UNJAM_API size_t unjam_size_of(unjam_data_type type);

typedef int32_t unjam_reduce_op;
enum {
  UNJAM_SUM = 0,
  UNJAM_PRODUCT = 1,
  UNJAM_MIN = 2,
  UNJAM_MAX = 3,
  UNJAM_AVERAGE = 4,
  UNJAM_SCALED_SUM = 5,
  UNJAM_LOGICAL_AND = 6,
  UNJAM_LOGICAL_OR = 7,
  UNJAM_BITWISE_AND = 8,
  UNJAM_BITWISE_OR = 9,
  UNJAM_BITWISE_XOR = 10
};

/* Where one peer's part of an uneven all-to-all lies in a buffer, in elements. */
typedef struct unjam_split {
  size_t offset;
  size_t count;
} unjam_split;

/* Flags that say which optional fields of a call are set. Set at most one of the two scales. */
enum {
  UNJAM_CALL_TAG = 1,
  UNJAM_CALL_TIMEOUT = 2,
  UNJAM_CALL_SCALE = 4,
  UNJAM_CALL_INTEGER_SCALE = 8
};

/* Describes one call. Leave the fields that it does not need zero:
 *
 *     unjam_call call = {.struct_size = sizeof call, .collective = UNJAM_ALL_REDUCE,
 *                        .input = x, .output = x, .count = n, .type = UNJAM_FLOAT32};
 *
 * The caller owns the buffers. Until the call has finished, it must keep them alive, must not write
 * them, and must not read the output. unjam/call.hpp gives their sizes for each collective.
 *
 * Later versions add fields at the end, where zero means "as before". An older library accepts a
 * longer struct if the fields that it does not know are zero. unjam_options grows likewise. */
typedef struct unjam_call {
  size_t struct_size;
  unjam_collective collective;
  uint32_t flags; /* UNJAM_CALL_* */
  const void* input;
  void* output;
  size_t count;
  unjam_data_type type;
  unjam_reduce_op op;
  int32_t peer;     /* The root, or the other end of a send or receive. */
  int32_t priority; /* From -100 to 100; higher runs first. */
  const unjam_split* input_splits;
  const unjam_split* output_splits;
  size_t split_count; /* The length of both arrays. */
  uint64_t tag;
  int64_t timeout_ns;
  double scale;
  int64_t integer_scale;
} unjam_call;

/* ---- Contexts ---- */

/* Names one job. One rank generates it and sends it to the others, as bytes or as text. */
typedef struct unjam_id {
  unsigned char bytes[128];
} unjam_id;

enum { UNJAM_ID_TEXT_SIZE = 257 }; /* Room for any id as text, with its final zero. */

UNJAM_API unjam_status unjam_id_generate(unjam_id* id);
UNJAM_API unjam_status unjam_id_parse(const char* text, unjam_id* id);
/* Fails, and writes nothing, if the text and its final zero need more than `capacity` bytes. */
UNJAM_API unjam_status unjam_id_to_string(const unjam_id* id, char* text, size_t capacity);

typedef int32_t unjam_device;
enum { UNJAM_DEVICE_AUTO = 0, UNJAM_DEVICE_CPU = 1, UNJAM_DEVICE_CUDA = 2 };

/* An UNJAM_* setting, which overrides the environment. */
typedef struct unjam_setting {
  const char* name;
  const char* value;
} unjam_setting;

enum { UNJAM_OPTIONS_CUDA_DEVICE = 1 };

typedef struct unjam_options {
  size_t struct_size;
  unjam_device device;
  uint32_t flags; /* UNJAM_OPTIONS_* */
  const unjam_setting* settings;
  uint32_t setting_count;
  int32_t cuda_device;
} unjam_options;

/* As unjam::Counters. */
typedef struct unjam_counters {
  uint64_t calls_started;
  uint64_t calls_finished;
  uint64_t daemon_launches;
  uint64_t stall_exits;
  uint64_t preemptions;
  uint64_t context_saves;
  uint64_t live_daemons;
  uint64_t wide_lanes;
  uint64_t device_bytes;
} unjam_counters;

/* As unjam::ProtocolCounters. */
typedef struct unjam_protocol_counters {
  uint64_t ll_calls;
  uint64_t direct_calls;
  uint64_t staged_calls;
  uint64_t exported_bytes;
} unjam_protocol_counters;

/* Joins as `rank` of `size` ranks. Blocks until all have joined, and fails with UNJAM_TIMEOUT after
 * UNJAM_TIMEOUT_S. `options` may be null. */
UNJAM_API unjam_status unjam_context_join(const unjam_id* id, int rank, int size,
                                          const unjam_options* options, unjam_context** context);
/* The same, with the id, rank and size from the variables of torchrun, mpirun or srun. */
UNJAM_API unjam_status unjam_context_join_from_environment(const unjam_options* options,
                                                           unjam_context** context);
/* Blocks for up to half a second while calls are pending, and then aborts them. It needs no help
 * from peers. The context's groups refuse new calls afterwards. */
UNJAM_API void unjam_context_destroy(unjam_context* context);

UNJAM_API unjam_status unjam_context_rank(const unjam_context* context, int* rank);
UNJAM_API unjam_status unjam_context_size(const unjam_context* context, int* size);
/* UNJAM_DEVICE_CPU, whose calls take host buffers, or UNJAM_DEVICE_CUDA. */
UNJAM_API unjam_status unjam_context_device(const unjam_context* context, unjam_device* device);
/* The GPU's ordinal; -1 on the CPU back end. */
UNJAM_API unjam_status unjam_context_cuda_device(const unjam_context* context, int* ordinal);
/* Pass sizeof *counters. Counters that this library does not know are set to zero. */
UNJAM_API unjam_status unjam_context_counters(const unjam_context* context,
                                              unjam_counters* counters, size_t struct_size);
/* The same for how its calls have travelled. */
UNJAM_API unjam_status unjam_context_protocol_counters(const unjam_context* context,
                                                       unjam_protocol_counters* counters,
                                                       size_t struct_size);

/* A new handle to the group of all ranks. */
UNJAM_API unjam_status unjam_context_world(const unjam_context* context, unjam_group** group);
/* Makes a group of these ranks, in this order. Only its members call this, with equal lists; it
 * blocks until all have. */
UNJAM_API unjam_status unjam_context_make_group(const unjam_context* context, const int* ranks,
                                                size_t rank_count, unjam_group** group);
/* unjam_group_abort on every group of this context. `reason` may be null. */
UNJAM_API unjam_status unjam_context_abort(const unjam_context* context, const char* reason);

/* Memory on the context's device, aligned to 4 KiB. It may outlive the context. When memory is
 * short, this waits up to 250 ms for peers to unmap allocations that were freed. */
UNJAM_API unjam_status unjam_context_allocate(const unjam_context* context, size_t bytes,
                                              unjam_allocation** allocation);
/* The address is valid until the allocation is destroyed. */
UNJAM_API unjam_status unjam_allocation_data(const unjam_allocation* allocation, void** data);
/* Never waits for the GPU, so no call or kernel may still be using the memory. */
UNJAM_API void unjam_allocation_destroy(unjam_allocation* allocation);

/* ---- Groups ---- */

/* Pending calls on the group go on. */
UNJAM_API void unjam_group_destroy(unjam_group* group);

UNJAM_API unjam_status unjam_group_rank(const unjam_group* group, int* rank);
UNJAM_API unjam_status unjam_group_size(const unjam_group* group, int* size);
/* Writes the context's rank of each member. Fails if `capacity` is below the group's size. */
UNJAM_API unjam_status unjam_group_ranks(const unjam_group* group, int* ranks, size_t capacity);

/* Starts a call whose buffers are ready now. Never waits for a peer. */
UNJAM_API unjam_status unjam_group_start(const unjam_group* group, const unjam_call* call,
                                         unjam_work** work);
/* Starts a call whose buffers are ready once the work queued on `stream` so far is done. Never
 * waits for a peer, and does not hold up the stream. */
UNJAM_API unjam_status unjam_group_start_after(const unjam_group* group, const unjam_call* call,
                                               unjam_stream stream, unjam_work** work);
/* Queues a call on `stream`, as NCCL does; a later failure shows in unjam_group_status. On the CPU
 * back end, and under CUDA_LAUNCH_BLOCKING=1, it blocks until the call has finished. */
UNJAM_API unjam_status unjam_group_run(const unjam_group* group, const unjam_call* call,
                                       unjam_stream stream);

/* Makes a group of the members that pass the same `color`, ordered by `key` and then by rank. A
 * member with a negative color gets null. Blocks until every member has called it. */
UNJAM_API unjam_status unjam_group_split(const unjam_group* group, int color, int key,
                                         unjam_group** part);
/* Returns the error that ended this group, or UNJAM_OK. */
UNJAM_API unjam_status unjam_group_status(const unjam_group* group);
/* Ends the group on every member: pending and later calls fail with UNJAM_ABORTED. `reason` may be
 * null. */
UNJAM_API unjam_status unjam_group_abort(const unjam_group* group, const char* reason);

/* ---- Async work. Only these functions tell that it has finished; a device sync does not. ---- */

/* Cancels nothing: the call goes on, and so does its use of the buffers. */
UNJAM_API void unjam_work_destroy(unjam_work* work);

/* Sets `finished` to 1 if the work has finished or failed, and otherwise to 0. */
UNJAM_API unjam_status unjam_work_test(const unjam_work* work, int* finished);
/* Blocks until the work has finished, and returns its status. The buffers may then be reused. */
UNJAM_API unjam_status unjam_work_wait(const unjam_work* work);
/* Blocks for at most `limit_ns`, which must not be negative, and then does unjam_work_test. */
UNJAM_API unjam_status unjam_work_wait_for(const unjam_work* work, int64_t limit_ns, int* finished);
/* Makes later work on `stream` wait for it. On the CPU back end, and under CUDA_LAUNCH_BLOCKING=1,
 * this is unjam_work_wait. */
UNJAM_API unjam_status unjam_work_stream_wait(const unjam_work* work, unjam_stream stream);

/* `message` names the cause of a failure, and is valid until the callback returns. */
typedef void (*unjam_callback)(unjam_status status, const char* message, void* user_data);

/* Runs `callback` once, on a thread of the context, after the work has finished. Callbacks run one
 * at a time, and may call CUDA and Unjam. `user_data` is kept until then, and may be null. */
UNJAM_API unjam_status unjam_work_on_done(const unjam_work* work, unjam_callback callback,
                                          void* user_data);

/* ---- Batches: calls, on any groups of one context, that start together and finish as one. One
 * thread at a time may use a batch. Starting it leaves it unchanged. ---- */

UNJAM_API unjam_status unjam_batch_create(unjam_batch** batch);
/* Calls that were started go on. */
UNJAM_API void unjam_batch_destroy(unjam_batch* batch);

/* Checks the call and appends a copy. After a failure the batch is as it was. */
UNJAM_API unjam_status unjam_batch_add(unjam_batch* batch, const unjam_group* group,
                                       const unjam_call* call);
UNJAM_API unjam_status unjam_batch_size(const unjam_batch* batch, size_t* size);

/* Like the unjam_group_ functions of these names. Either all calls start or none does. */
UNJAM_API unjam_status unjam_batch_start(const unjam_batch* batch, unjam_work** work);
UNJAM_API unjam_status unjam_batch_start_after(const unjam_batch* batch, unjam_stream stream,
                                               unjam_work** work);
UNJAM_API unjam_status unjam_batch_run(const unjam_batch* batch, unjam_stream stream);

#ifdef __cplusplus
}
#endif

#endif /* UNJAM_UNJAM_H */
