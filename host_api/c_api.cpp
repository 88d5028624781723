// The C API of unjam/unjam.h. Each function wraps the C++ one, and turns an exception into a status
// code and the thread's last error message.

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <string>

#include "host_api/c_arguments.hpp"
#include "unjam/unjam.h"
#include "unjam/unjam.hpp"

struct unjam_context {
  unjam::Context value;
};
struct unjam_group {
  unjam::Group value;
};
struct unjam_work {
  unjam::Work value;
};
struct unjam_batch {
  unjam::Batch value;
};
struct unjam_allocation {
  unjam::Allocation value;
};

namespace {

using unjam::c_api::array_of;
using unjam::c_api::OwnedCall;
using unjam::c_api::refuse;
using unjam::c_api::required;
using unjam::c_api::to_id;
using unjam::c_api::to_options;

std::string& last_error() noexcept {
  thread_local std::string message;
  return message;
}

unjam_status set_last_error(unjam_status status, const char* message) noexcept {
  try {
    last_error() = message;
  } catch (const std::bad_alloc&) {
    last_error().clear();  // No message is better than that of an earlier failure.
  }
  return status;
}

template <class Body>
unjam_status guarded(const Body& body) noexcept {
  try {
    body();
    return UNJAM_OK;
  } catch (const unjam::Error& error) {
    return set_last_error(static_cast<unjam_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return set_last_error(UNJAM_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return set_last_error(UNJAM_SYSTEM, error.what());
  } catch (...) {
    return set_last_error(UNJAM_SYSTEM, "an unknown exception was thrown");
  }
}

/// Stores what `get` returns in `*out`. If `out` is null, it fails without calling `get`.
template <class Value, class Get>
unjam_status store_result(Value* out, std::string_view name, const Get& get) noexcept {
  return guarded([&] {
    Value& result = required(out, name);
    result = get();
  });
}

/// Wraps what `make` returns in a new handle. The handle is allocated first, so that no call is
/// started and then lost.
template <class Handle, class Make>
unjam_status create_handle(Handle** out, std::string_view name, const Make& make) {
  if (out != nullptr) *out = nullptr;
  return store_result(out, name, [&] { return new Handle{make()}; });
}

const unjam::Context& get(const unjam_context* handle) { return required(handle, "context").value; }
const unjam::Group& get(const unjam_group* handle) { return required(handle, "group").value; }
const unjam::Work& get(const unjam_work* handle) { return required(handle, "work").value; }
const unjam::Batch& get(const unjam_batch* handle) { return required(handle, "batch").value; }

std::string_view text_or_empty(const char* text) { return text != nullptr ? text : ""; }

unjam_id to_c(const unjam::UniqueId& id) {
  unjam_id result{};
  std::memcpy(&result, id.bytes.data(), sizeof result);
  return result;
}

}  // namespace

const char* unjam_last_error() { return last_error().c_str(); }
const char* unjam_version() { return unjam::version(); }
int unjam_cuda_device_count() { return unjam::cuda_device_count(); }

size_t unjam_size_of(unjam_data_type type) {
  if (type < UNJAM_INT8 || type > UNJAM_FLOAT64) return 0;
  return unjam::size_of(static_cast<unjam::DataType>(type));
}

unjam_status unjam_id_generate(unjam_id* id) {
  return store_result(id, "id", [] { return to_c(unjam::UniqueId::generate().value()); });
}

unjam_status unjam_id_parse(const char* text, unjam_id* id) {
  return store_result(
      id, "id", [&] { return to_c(unjam::UniqueId::parse(&required(text, "text")).value()); });
}

unjam_status unjam_id_to_string(const unjam_id* id, char* text, size_t capacity) {
  return guarded([&] {
    const std::string written = to_id(id).to_string();
    const std::size_t needed = written.size() + 1;
    if (capacity < needed) refuse("capacity is {}, and the text needs {}", capacity, needed);
    std::memcpy(&required(text, "text"), written.c_str(), needed);
  });
}

unjam_status unjam_context_join(const unjam_id* id, int rank, int size,
                                const unjam_options* options, unjam_context** context) {
  return create_handle(context, "context", [&] {
    return unjam::Context::join(to_id(id), rank, size, to_options(options)).value();
  });
}

unjam_status unjam_context_join_from_environment(const unjam_options* options,
                                                 unjam_context** context) {
  return create_handle(context, "context", [&] {
    return unjam::Context::join_from_environment(to_options(options)).value();
  });
}

void unjam_context_destroy(unjam_context* context) { delete context; }

unjam_status unjam_context_rank(const unjam_context* context, int* rank) {
  return store_result(rank, "rank", [&] { return get(context).rank(); });
}

unjam_status unjam_context_size(const unjam_context* context, int* size) {
  return store_result(size, "size", [&] { return get(context).size(); });
}

unjam_status unjam_context_device(const unjam_context* context, unjam_device* device) {
  return store_result(device, "device",
                      [&] { return static_cast<unjam_device>(get(context).device()); });
}

unjam_status unjam_context_cuda_device(const unjam_context* context, int* ordinal) {
  return store_result(ordinal, "ordinal", [&] { return get(context).cuda_device(); });
}

unjam_status unjam_context_counters(const unjam_context* context, unjam_counters* counters,
                                    size_t struct_size) {
  return guarded([&] {
    const unjam::Counters now = get(context).counters();
    unjam::c_api::check_struct_size<unjam_counters>(struct_size, "counters");
    std::memset(&required(counters, "counters"), 0, struct_size);
    *counters = {.calls_started = now.calls_started,
                 .calls_finished = now.calls_finished,
                 .daemon_launches = now.daemon_launches,
                 .stall_exits = now.stall_exits,
                 .preemptions = now.preemptions,
                 .context_saves = now.context_saves,
                 .live_daemons = now.live_daemons,
                 .wide_lanes = now.wide_lanes,
                 .device_bytes = now.device_bytes};
  });
}

unjam_status unjam_context_protocol_counters(const unjam_context* context,
                                             unjam_protocol_counters* counters,
                                             size_t struct_size) {
  return guarded([&] {
    const unjam::ProtocolCounters now = get(context).protocol_counters();
    unjam::c_api::check_struct_size<unjam_protocol_counters>(struct_size, "counters");
    std::memset(&required(counters, "counters"), 0, struct_size);
    *counters = {.ll_calls = now.ll_calls,
                 .direct_calls = now.direct_calls,
                 .staged_calls = now.staged_calls,
                 .exported_bytes = now.exported_bytes};
  });
}

unjam_status unjam_context_world(const unjam_context* context, unjam_group** group) {
  return create_handle(group, "group", [&] { return get(context).world(); });
}

unjam_status unjam_context_make_group(const unjam_context* context, const int* ranks,
                                      size_t rank_count, unjam_group** group) {
  return create_handle(group, "group", [&] {
    return get(context).make_group(array_of(ranks, rank_count, "ranks")).value();
  });
}

unjam_status unjam_context_abort(const unjam_context* context, const char* reason) {
  return guarded([&] { get(context).abort(text_or_empty(reason)); });
}

unjam_status unjam_context_allocate(const unjam_context* context, size_t bytes,
                                    unjam_allocation** allocation) {
  return create_handle(allocation, "allocation",
                       [&] { return get(context).allocate(bytes).value(); });
}

unjam_status unjam_allocation_data(const unjam_allocation* allocation, void** data) {
  return store_result(data, "data", [&] { return required(allocation, "allocation").value.get(); });
}

void unjam_allocation_destroy(unjam_allocation* allocation) { delete allocation; }

void unjam_group_destroy(unjam_group* group) { delete group; }

unjam_status unjam_group_rank(const unjam_group* group, int* rank) {
  return store_result(rank, "rank", [&] { return get(group).rank(); });
}

unjam_status unjam_group_size(const unjam_group* group, int* size) {
  return store_result(size, "size", [&] { return get(group).size(); });
}

unjam_status unjam_group_ranks(const unjam_group* group, int* ranks, size_t capacity) {
  return guarded([&] {
    const std::span<const int> members = get(group).ranks();
    if (capacity < members.size()) {
      refuse("capacity is {}, and the group has {} ranks", capacity, members.size());
    }
    std::copy(members.begin(), members.end(), &required(ranks, "ranks"));
  });
}

unjam_status unjam_group_start(const unjam_group* group, const unjam_call* call,
                               unjam_work** work) {
  const auto site = unjam::CallSite::returning_to(__builtin_return_address(0));
  return create_handle(work, "work",
                       [&] { return get(group).start(OwnedCall(call).get()).value(); });
}

unjam_status unjam_group_start_after(const unjam_group* group, const unjam_call* call,
                                     unjam_stream stream, unjam_work** work) {
  const auto site = unjam::CallSite::returning_to(__builtin_return_address(0));
  return create_handle(work, "work",
                       [&] { return get(group).start(OwnedCall(call).get(), stream).value(); });
}

unjam_status unjam_group_run(const unjam_group* group, const unjam_call* call,
                             unjam_stream stream) {
  const auto site = unjam::CallSite::returning_to(__builtin_return_address(0));
  return guarded([&] { get(group).run(OwnedCall(call).get(), stream).check(); });
}

unjam_status unjam_group_split(const unjam_group* group, int color, int key, unjam_group** part) {
  if (part != nullptr) *part = nullptr;
  return store_result(part, "part", [&] {
    const std::optional<unjam::Group> joined = get(group).split(color, key).value();
    return joined ? new unjam_group{*joined} : nullptr;
  });
}

unjam_status unjam_group_status(const unjam_group* group) {
  return guarded([&] { get(group).status().check(); });
}

unjam_status unjam_group_abort(const unjam_group* group, const char* reason) {
  return guarded([&] { get(group).abort(text_or_empty(reason)); });
}

void unjam_work_destroy(unjam_work* work) { delete work; }

unjam_status unjam_work_test(const unjam_work* work, int* finished) {
  return store_result(finished, "finished", [&] { return get(work).test() ? 1 : 0; });
}

unjam_status unjam_work_wait(const unjam_work* work) {
  return guarded([&] { get(work).wait().check(); });
}

unjam_status unjam_work_wait_for(const unjam_work* work, int64_t limit_ns, int* finished) {
  return store_result(finished, "finished", [&] {
    if (limit_ns < 0) refuse("limit_ns is negative: {}", limit_ns);
    return get(work).wait_for(std::chrono::nanoseconds(limit_ns)) ? 1 : 0;
  });
}

unjam_status unjam_work_stream_wait(const unjam_work* work, unjam_stream stream) {
  return guarded([&] { get(work).stream_wait(stream).check(); });
}

unjam_status unjam_work_on_done(const unjam_work* work, unjam_callback callback, void* user_data) {
  return guarded([&] {
    if (callback == nullptr) refuse("callback is null");
    const auto forward = [callback, user_data](const unjam::Status& status) {
      callback(static_cast<unjam_status>(status.code()), status.message().c_str(), user_data);
    };
    get(work).on_done(forward).check();
  });
}

unjam_status unjam_batch_create(unjam_batch** batch) {
  return create_handle(batch, "batch", [] { return unjam::Batch(); });
}

void unjam_batch_destroy(unjam_batch* batch) { delete batch; }

unjam_status unjam_batch_add(unjam_batch* batch, const unjam_group* group, const unjam_call* call) {
  const auto site = unjam::CallSite::returning_to(__builtin_return_address(0));
  return guarded(
      [&] { required(batch, "batch").value.add(get(group), OwnedCall(call).get()).check(); });
}

unjam_status unjam_batch_size(const unjam_batch* batch, size_t* size) {
  return store_result(size, "size", [&] { return get(batch).size(); });
}

unjam_status unjam_batch_start(const unjam_batch* batch, unjam_work** work) {
  return create_handle(work, "work", [&] { return get(batch).start().value(); });
}

unjam_status unjam_batch_start_after(const unjam_batch* batch, unjam_stream stream,
                                     unjam_work** work) {
  return create_handle(work, "work", [&] { return get(batch).start(stream).value(); });
}

unjam_status unjam_batch_run(const unjam_batch* batch, unjam_stream stream) {
  return guarded([&] { get(batch).run(stream).check(); });
}
