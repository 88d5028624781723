#pragma once

// Access to libibverbs, which is loaded at run time. The calls that post and poll are inline in its
// header, and go through the context.

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

namespace unjam::core::verbs {

struct Library {
  decltype(&ibv_get_device_list) get_device_list;
  decltype(&ibv_free_device_list) free_device_list;
  decltype(&ibv_open_device) open_device;
  decltype(&ibv_close_device) close_device;
  decltype(&ibv_query_device) query_device;
  decltype(&_ibv_query_gid_ex) query_gid_ex;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(&ibv_get_async_event) get_async_event;
  decltype(&ibv_ack_async_event) ack_async_event;
  decltype(&ibv_alloc_pd) alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  decltype(&ibv_reg_mr) reg_mr;
  decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr;
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_create_comp_channel) create_comp_channel;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&ibv_create_cq) create_cq;
  decltype(&ibv_destroy_cq) destroy_cq;
  decltype(&ibv_get_cq_event) get_cq_event;
  decltype(&ibv_ack_cq_events) ack_cq_events;
  decltype(&ibv_create_qp) create_qp;
  decltype(&ibv_modify_qp) modify_qp;
  decltype(&ibv_destroy_qp) destroy_qp;
  decltype(&ibv_wc_status_str) wc_status_str;
};

// Throws an Error if it is missing or too old.
const Library& library();

struct Release {
  void operator()(ibv_context* context) const { library().close_device(context); }
  void operator()(ibv_pd* domain) const { library().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { library().dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const { library().destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { library().destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { library().destroy_qp(pair); }
};
template <class Object>
using Owned = std::unique_ptr<Object, Release>;

// Throws a Fault that says "cannot <doing>: <reason>", unless `error` is 0.
void check_verb(int error, std::string_view doing);

// For a function that sets errno if it returns null.
template <class Object>
Owned<Object> own(Object* made, std::string_view doing) {
  if (made == nullptr) check_verb(errno != 0 ? errno : EIO, doing);
  return Owned<Object>(made);
}

}  // namespace unjam::core::verbs
