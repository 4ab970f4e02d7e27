// How many threads TensorFlow would give one op, which its C API does not say directly.
#ifndef RLOPS_CC_GLUE_THREAD_LIMIT_H_
#define RLOPS_CC_GLUE_THREAD_LIMIT_H_

#include "rlops/cc/glue/tf_c_api.h"

namespace rlops {

// The intra-op setting, else TF_NUM_INTRAOP_THREADS, else the processors that this process may use.
int ThreadLimit(TF_OpKernelContext* context);

}  // namespace rlops

#endif  // RLOPS_CC_GLUE_THREAD_LIMIT_H_
