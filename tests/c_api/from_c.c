/* Compiled as strict C99, which shows that the header is C and that both languages lay its structs
 * out alike. */

#include "unjam/unjam.h"

unjam_status scaled_sum_from_c(const unjam_group* group, double* value, double scale) {
  const unjam_call call = {.struct_size = sizeof call,
                           .collective = UNJAM_ALL_REDUCE,
                           .flags = UNJAM_CALL_SCALE,
                           .input = value,
                           .output = value,
                           .count = 1,
                           .type = UNJAM_FLOAT64,
                           .op = UNJAM_SCALED_SUM,
                           .scale = scale};
  return unjam_group_run(group, &call, NULL);
}
