// Memory that other processes and other devices use.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "conformance/support.h"

namespace conformance {
namespace {

constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

struct Message {
  CUipcMemHandle handle;  // unless a descriptor comes with it
  size_t bytes;
  std::optional<CUipcEventHandle> written{};  // unless the exporter has waited for its work
};

struct Envelope {
  explicit Envelope(Message& message) : data{&message, sizeof message} {}

  iovec data;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
};

void send_message(int socket, Message message, int descriptor = -1) {
  Envelope envelope(message);
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  if (descriptor < 0) envelope.header.msg_controllen = 0;
  EXPECT_EQ(sendmsg(socket, &envelope.header, MSG_NOSIGNAL), static_cast<ssize_t>(sizeof message));
}

bool receive_message(int socket, Message& message, int& descriptor) {
  Envelope envelope(message);
  if (recvmsg(socket, &envelope.header, 0) <= 0) return false;
  if (const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header)) {
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
  }
  return true;
}

// Expects the memory to hold ones, and overwrites them with twos.
void import_and_overwrite(const Message& message, int descriptor) {
  use_device(0);
  CUdeviceptr address = 0;
  if (descriptor >= 0) {
    Handle handle = 0;
    void* const shared = reinterpret_cast<void*>(static_cast<intptr_t>(descriptor));
    ASSERT_OK(CU(cuMemImportFromShareableHandle)(&handle, shared, kDescriptor));
    close(descriptor);
    address = map_anywhere(message.bytes, handle);
    EXPECT_OK(CU(cuMemRelease)(handle));
  } else {
    ASSERT_OK(CU(cuIpcOpenMemHandle)(&address, message.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CUdeviceptr again = 0;  // opening it twice counts a reference
    ASSERT_OK(CU(cuIpcOpenMemHandle)(&again, message.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EXPECT_EQ(again, address);
    EXPECT_OK(CU(cuIpcCloseMemHandle)(again));
  }
  if (message.written) {
    CUevent event = nullptr;
    ASSERT_OK(CU(cuIpcOpenEventHandle)(&event, *message.written));
    EXPECT_OK(CU(cuStreamWaitEvent)(nullptr, event, 0));
  }
  EXPECT_TRUE(holds(address, message.bytes, 1, nullptr));
  fill(address, message.bytes, 2, nullptr);
  EXPECT_OK(CU(cuCtxSynchronize)());
  EXPECT_OK(descriptor >= 0 ? CU(cuMemUnmap)(address, message.bytes)
                            : CU(cuIpcCloseMemHandle)(address));
}

// The importer is forked first, since a child cannot use a driver that its parent has started.
class Processes : public OnDevice {
 protected:
  void SetUp() override {
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    importer_ = fork();
    ASSERT_GE(importer_, 0);
    close(ends[importer_ == 0 ? 0 : 1]);
    socket_ = ends[importer_ == 0 ? 1 : 0];
    if (importer_ == 0) {
      Message message{};
      int descriptor = -1;
      if (receive_message(socket_, message, descriptor)) import_and_overwrite(message, descriptor);
      std::fflush(stdout);
      _exit(HasFailure() ? 1 : 0);
    }
    OnDevice::SetUp();
  }

  void TearDown() override { finish_importer(); }

  void run_importer(const Message& message, int descriptor = -1) {
    if (!message.written) EXPECT_OK(CU(cuCtxSynchronize)());
    send_message(socket_, message, descriptor);
    if (descriptor >= 0) close(descriptor);
    finish_importer();
  }

  static int export_handle(Handle handle) {
    int descriptor = -1;
    EXPECT_OK(CU(cuMemExportToShareableHandle)(&descriptor, handle, kDescriptor, 0));
    return descriptor;
  }

 private:
  void finish_importer() {
    if (importer_ <= 0) return;
    close(socket_);
    int status = -1;
    waitpid(std::exchange(importer_, 0), &status, 0);
    EXPECT_EQ(status, 0) << "the importer failed";
  }

  pid_t importer_ = 0;
  int socket_ = -1;
};

TEST_F(Processes, ShareAHandleThroughADescriptor) {
  REQUIRE_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  const size_t bytes = 2 * granularity();
  const Handle handle = create_handle(bytes, 0, true);
  const CUdeviceptr address = map_anywhere(bytes, handle);
  fill(address, bytes, 1, stream);
  run_importer({{}, bytes}, export_handle(handle));
  EXPECT_TRUE(holds(address, bytes, 2, stream));
}

TEST_F(Processes, ADescriptorKeepsReleasedMemoryAlive) {
  REQUIRE_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  const size_t page = granularity();
  const Handle handle = create_handle(page, 0, true);
  const CUdeviceptr address = map_anywhere(page, handle);
  fill(address, page, 1, stream);
  const int descriptor = export_handle(handle);
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  EXPECT_OK(CU(cuMemUnmap)(address, page));
  EXPECT_OK(CU(cuMemRelease)(handle));
  fill(map_anywhere(page, create_handle(page)), page, 9, stream);
  run_importer({{}, page}, descriptor);
}

TEST_F(Processes, OnlyAHandleCreatedForItCanBeExported) {
  REQUIRE_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  int descriptor = -1;
  const Handle handle = create_handle(granularity());
  EXPECT_NE(CU(cuMemExportToShareableHandle)(&descriptor, handle, kDescriptor, 0), CUDA_SUCCESS);
}

TEST_F(Processes, ShareAPlainAllocationThroughItsBase) {
  REQUIRE_ATTRIBUTE(IPC_EVENT_SUPPORTED);
  constexpr size_t kBytes = 4 * kMiB;
  const CUdeviceptr address = allocate(kBytes);
  Message message{{}, kBytes};
  fill(address, kBytes, 1, stream);
  EXPECT_OK(CU(cuIpcGetMemHandle)(&message.handle, address));
  run_importer(message);
  EXPECT_TRUE(holds(address, kBytes, 2, stream));
}

TEST_F(Processes, OrderTheirWorkThroughAnEventCreatedForIt) {
  REQUIRE_ATTRIBUTE(IPC_EVENT_SUPPORTED);
  constexpr size_t kBytes = 4 * kMiB;
  const CUdeviceptr address = allocate(kBytes);
  Message message{{}, kBytes, CUipcEventHandle{}};
  CUevent event = nullptr;
  EXPECT_NE(CU(cuIpcGetEventHandle)(&*message.written, create_event()), CUDA_SUCCESS);
  EXPECT_OK(CU(cuEventCreate)(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(CU(cuIpcGetEventHandle)(&*message.written, event));
  EXPECT_OK(CU(cuIpcGetMemHandle)(&message.handle, address));
  fill(address, kBytes, 1, stream);
  EXPECT_OK(CU(cuEventRecord)(event, stream));
  run_importer(message);
  EXPECT_TRUE(holds(address, kBytes, 2, stream));
}

TEST_F(Processes, MappedAndPoolMemoryHaveNoLegacyHandle) {
  REQUIRE_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  const size_t page = granularity();
  const CUdeviceptr pooled = allocate_from(create_pool(0), page, stream);
  EXPECT_OK(CU(cuStreamSynchronize)(stream));
  CUipcMemHandle handle;
  EXPECT_NE(CU(cuIpcGetMemHandle)(&handle, map_anywhere(page, create_handle(page))), CUDA_SUCCESS);
  EXPECT_NE(CU(cuIpcGetMemHandle)(&handle, pooled), CUDA_SUCCESS);
}

class TwoDevices : public OnDevice {
 protected:
  void SetUp() override {
    setenv("VRAMALLOC_SIM", "devices:2", 0);  // means nothing to a real driver
    OnDevice::SetUp();
    if (context == nullptr) return;
    int count = 0;
    EXPECT_OK(CU(cuDeviceGetCount)(&count));
    if (count < 2) GTEST_SKIP() << "only one device";
  }
};

class Peers : public TwoDevices {
 protected:
  void SetUp() override {
    TwoDevices::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    int possible = 0;
    EXPECT_OK(CU(cuDeviceCanAccessPeer)(&possible, 1, 0));
    if (possible == 0) GTEST_SKIP() << "device 1 cannot access device 0";
  }

  // Copies from device 0's memory with a plain copy on device 1.
  void expect_reachable(CUdeviceptr address, size_t bytes) {
    fill(address, bytes, 3, stream);
    EXPECT_OK(CU(cuStreamSynchronize)(stream));
    use_device(1);
    const CUdeviceptr copy = allocate(bytes);
    EXPECT_OK(CU(cuMemcpyAsync)(copy, address, bytes, nullptr));
    EXPECT_TRUE(holds(copy, bytes, 3, nullptr));
  }
};

TEST_F(TwoDevices, AskingAboutADeviceCreatesNoContextOnIt) {
  size_t bytes = 0;
  unsigned flags = 0;
  int active = 1;
  EXPECT_OK(CU(cuDeviceTotalMem)(&bytes, 1));
  attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1);
  EXPECT_OK(CU(cuDevicePrimaryCtxGetState)(1, &flags, &active));
  EXPECT_EQ(active, 0);
}

TEST_F(TwoDevices, APeerCopyNeedsNoPeerAccessForAnyKindOfMemory) {
  REQUIRE_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  const size_t page = granularity();
  const CUdeviceptr sources[] = {allocate(page), map_anywhere(page, create_handle(page)),
                                 allocate_from(create_pool(0), page, stream)};
  for (uint8_t i = 0; i < 3; ++i) fill(sources[i], page, i, stream);
  CUevent filled = record(stream);
  CUcontext other = use_device(1);
  const CUdeviceptr target = allocate(page);
  EXPECT_OK(CU(cuStreamWaitEvent)(nullptr, filled, 0));
  for (uint8_t i = 0; i < 3; ++i) {
    EXPECT_OK(CU(cuMemcpyPeerAsync)(target, other, sources[i], context, page, nullptr));
    EXPECT_TRUE(holds(target, page, i, nullptr));
  }
}

TEST_F(TwoDevices, AnOrdinaryCopyOfPlainMemoryNeedsNoPeerAccess) {
  const CUdeviceptr source = allocate(kMiB);
  fill(source, kMiB, 4, stream);
  CUevent filled = record(stream);
  use_device(1);
  const CUdeviceptr target = allocate(kMiB);
  EXPECT_OK(CU(cuStreamWaitEvent)(nullptr, filled, 0));
  EXPECT_OK(CU(cuMemcpyAsync)(target, source, kMiB, nullptr));
  EXPECT_TRUE(holds(target, kMiB, 4, nullptr));
}

TEST_F(TwoDevices, ACaptureThatTakesInAStreamOfTheOtherIsRuinedByASyncThere) {
  use_device(1);
  CUstream other = create_stream();
  use_device(0);
  begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  CUevent fork = record(stream);
  use_device(1);
  EXPECT_OK(CU(cuStreamWaitEvent)(other, fork, 0));
  EXPECT_EQ(capture_status(other), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_NE(CU(cuCtxSynchronize)(), CUDA_SUCCESS);
  CUgraph graph = nullptr;
  EXPECT_NE(CU(cuStreamEndCapture)(stream, &graph), CUDA_SUCCESS);
}

TEST_F(Peers, EnablingAccessCannotBeRepeated) {
  use_device(1);
  EXPECT_OK(CU(cuCtxEnablePeerAccess)(context, 0));
  EXPECT_EQ(CU(cuCtxEnablePeerAccess)(context, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

TEST_F(Peers, GrantingAMappingToAPeerKeepsTheOwnersAccess) {
  REQUIRE_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  const size_t page = granularity();
  const CUdeviceptr address = map_anywhere(page, create_handle(page));
  const CUmemAccessDesc access = read_write(1);
  EXPECT_OK(CU(cuMemSetAccess)(address, page, &access, 1));
  expect_reachable(address, page);
}

TEST_F(Peers, GrantingAPoolCoversItsEarlierAllocations) {
  REQUIRE_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  CUmemoryPool pool = create_pool(0);
  const CUdeviceptr address = allocate_from(pool, kMiB, stream);
  const CUmemAccessDesc access = read_write(1);
  EXPECT_OK(CU(cuMemPoolSetAccess)(pool, &access, 1));
  expect_reachable(address, kMiB);
}

}  // namespace
}  // namespace conformance
