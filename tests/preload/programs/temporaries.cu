// Thrust takes a vector and a scan's scratch space from cudaMalloc in each round. The simulator
// runs no kernel, so only the copies have results.
#include <thrust/device_vector.h>
#include <thrust/scan.h>

#include <vector>

int main() {
  for (int round = 0; round < 100; ++round) {
    const std::vector<int> host(100000, round);
    thrust::device_vector<int> numbers(host.begin(), host.end());
    if (numbers.back() != round) return 1;
    thrust::inclusive_scan(numbers.begin(), numbers.end(), numbers.begin());
  }
  return cudaDeviceSynchronize();
}
