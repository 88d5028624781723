/* Stands in for Nsight, and writes down the ranges as "domain:name(" and ")". */

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

#include "unjam/export.h"

static _Thread_local char ranges[1024];

static nvtxDomainHandle_t create_domain(const char* name) { return (nvtxDomainHandle_t)name; }

static int write_down(const char* text) {
  const size_t used = strlen(ranges);
  /* NOLINTNEXTLINE(clang-analyzer-security.*): glibc has no snprintf_s. */
  return snprintf(ranges + used, sizeof ranges - used, "%s", text);
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  write_down((const char*)domain);
  write_down(":");
  write_down(range->message.ascii);
  return write_down("(");
}

static int pop(nvtxDomainHandle_t domain) {
  (void)domain;
  return write_down(")");
}

UNJAM_API const char* ranges_of_this_thread(void) { return ranges; }

UNJAM_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
