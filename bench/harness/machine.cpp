#include "harness/machine.hpp"

#include <unistd.h>

#include <ctime>
#include <fstream>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "harness/flags.hpp"
#include "scant/thread_pool.hpp"

namespace bench {
namespace {

// For the first CPU; empty if there is no such field.
std::string cpu_info(const std::string& field) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.rfind(field + "\t", 0) == 0 && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "";
}

}  // namespace

bool has_flag(const std::string& flag) {
  return (" " + cpu_info("flags") + " ").find(" " + flag + " ") != std::string::npos;
}

std::string cpu_name() {
  std::string name = cpu_info("model name");
  if (name.empty()) return "unknown";
  name += " (family " + cpu_info("cpu family") + ", model " + cpu_info("model") + ")";
  for (const char* flag : {"avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_tile"}) {
    if (has_flag(flag)) name.append(", ").append(flag);
  }
  return name;
}

std::string compiler_name() { return SCANT_BENCH_COMPILER; }

double foreign_cpu_seconds() {
  std::ifstream file("/proc/stat");
  std::string label;
  double ticks[8] = {};  // user, nice, system, idle, iowait, irq, softirq, steal
  file >> label;
  for (double& each : ticks) file >> each;
  if (!file) return 0;
  const double busy = (ticks[0] + ticks[1] + ticks[2] + ticks[7]) / static_cast<double>(sysconf(_SC_CLK_TCK));
  return busy - static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

void set_up_process() {
#ifdef __GLIBC__
  // Keep freed memory. PyTorch allocates its results, and would otherwise pay for fresh pages in each call.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
  max_isa();  // refuses an unknown --isa before any work is set up
}

void bound_kept_memory() {
#ifdef __GLIBC__
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  if (resident_pages * sysconf(_SC_PAGESIZE) > int64_t{6} << 30) malloc_trim(0);
#endif
}

scant::Executor executor() {
  static scant::ThreadPool pool(flags().threads);
  return pool.executor();
}

}  // namespace bench
