// Shares out the passes over the caches among the threads.
#pragma once

#include <list>

#include "kernels/cache.h"
#include "kernels/cpu/offload_file.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

void prefetch_rows(ThreadPool& pool, const std::list<OffloadFile>& files, const Prefetch& args);
void flush_cache(ThreadPool& pool, const Flush& args);

}  // namespace tbe::cpu
