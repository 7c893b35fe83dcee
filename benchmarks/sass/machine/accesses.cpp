// Loads, stores and atomics.
#include "rounding.h"
#include "windows.h"

namespace sass {
namespace {

using h100::Pipe;

enum class Space { Global, Shared, Local, Constant, Generic };

struct Type {
  int bytes;
  bool is_signed;

  explicit Type(Decoder& d) {
    const int place = d.choice({"U8", "S8", "U16", "S16", "32", "S32", "64", "S64", "128"}, 4);
    bytes = 1 << place / 2, is_signed = place % 2;
  }

  int words() const { return (bytes + 3) / 4; }
};

// One warp's access to global memory.
class Request {
 public:
  void add(uint64_t address, int bytes) {
    // Neighbours that read one element want its bytes once.
    if (address != std::exchange(latest_, address)) bytes_ += bytes;
    const uint64_t sector = address / h100::kSectorBytes;
    if (count_ > 0 && sector == sectors_[count_ - 1]) return;
    if (sector > highest_ || std::find(sectors_, sectors_ + count_, sector) == sectors_ + count_) {
      sectors_[count_++] = sector;
    }
    highest_ = std::max(highest_, sector);
  }

  void send(Warp& warp, bool writes) const {
    Event& event = warp.trace.back();
    for (int n = 0; n < count_; ++n) {
      const Level level = warp.block.memory.touch(sectors_[n], writes);
      event.dram_sectors += level == Level::Dram;
      event.level = std::max(event.level, level);
    }
  }

  void count(Requests& requests, int bytes) const {
    const int wanted = std::min(bytes_, count_ * h100::kSectorBytes);
    requests.sectors += count_;
    requests.bytes += wanted;
    if (bytes == 16) requests.bytes_in_128_bits += wanted;
  }

 private:
  uint64_t sectors_[kWarp];
  int count_ = 0;
  int bytes_ = 0;
  uint64_t latest_ = 0;
  uint64_t highest_ = 0;
};

class Address {
 public:
  Address(Decoder& d, Space space) : space_(space) {
    // How long caches keep the data, and who sees it when. One thread runs at a time here.
    d.allow({"CONSTANT", "EF", "EL", "LU", "STRONG", "GPU", "SM", "SYS"});
    const bool is_wide = space == Space::Global || space == Space::Generic;
    if (is_wide) d.require("E");
    const Operand operand = d.next(space == Space::Constant ? Kind::Constant : Kind::Address);
    const std::string_view suffix = operand.suffix;
    if (suffix != "" && suffix != "64" && suffix != "U32") d.refuse("operand");
    const auto pair = [&](int number, bool both) {
      return In<uint64_t>{{number}, {both && number != kZero ? number + 1 : kZero}};
    };
    base_ = pair(operand.number, is_wide && suffix != "U32");
    uniform_ = pair(operand.uniform, is_wide);
    offset_ = operand.value, bank_ = operand.bank;
    range_ = is_wide ? ~uint64_t(0) : UINT32_MAX;
  }

  // Calls visit(lane, pointer) for each lane.
  template <class Visit>
  void each(Warp& warp, Mask mask, int bytes, bool reads, bool writes, Visit visit) const {
    const auto base = base_.of(warp);
    const uint64_t offset = uniform_.of(warp)(0) + offset_;
    Request request;
    for_lanes(mask, [&](int lane) {
      const uint64_t address = (base(lane) + offset) & range_;
      if (address & (bytes - 1)) throw Fault("a misaligned access");
      const Space space = space_ == Space::Generic ? space_of(address) : space_;
      if (space == Space::Global) {
        request.add(address, bytes);
        visit(lane, warp.block.memory.check(address, bytes, writes));
      } else {
        visit(lane, on_chip(warp, lane, space, address % kWindowBytes, bytes));
      }
    });
    if (reads) request.send(warp, false);
    if (writes) request.send(warp, true);
    request.count(warp.block.requests, bytes);
  }

 private:
  static Space space_of(uint64_t address) {
    const uint64_t window = address - address % kWindowBytes;
    return window == kSharedWindow     ? Space::Shared
           : window == kLocalWindow    ? Space::Local
           : window == kConstantWindow ? Space::Constant
                                       : Space::Global;
  }

  char* on_chip(Warp& warp, int lane, Space space, int64_t offset, int bytes) const {
    const Launch& launch = warp.block.launch;
    if (space == Space::Constant)
      return const_cast<char*>(constant_at(launch, bank_, offset, bytes));
    if (space == Space::Shared) {
      if (offset + bytes > launch.shared_bytes) throw Fault("an access outside shared memory");
      return warp.block.shared.data() + offset;
    }
    if (offset + bytes > launch.stack_bytes) throw Fault("an access outside the stack");
    return warp.stacks.data() + lane * launch.stack_bytes + offset;
  }

  Space space_;
  In<uint64_t> base_;
  In<uint64_t> uniform_;
  int64_t offset_;
  int bank_;
  uint64_t range_;
};

template <class T>
T read(const char* pointer) {
  T value;
  std::memcpy(&value, pointer, sizeof value);
  return value;
}

uint32_t read_word(const char* pointer, Type type) {
  if (type.bytes == 1) return type.is_signed ? read<int8_t>(pointer) : read<uint8_t>(pointer);
  if (type.bytes == 2) return type.is_signed ? read<int16_t>(pointer) : read<uint16_t>(pointer);
  return read<uint32_t>(pointer);
}

template <Space kSpace>
Action load(Decoder& d) {
  const Type type(d);
  const int first = d.out<uint32_t>().number;
  const Address address(d, kSpace);
  const bool is_uniform = first >= kFirstUniform;
  return [=](Warp& warp, Mask mask) {
    Out<uint32_t>::Values words[4];
    address.each(warp, is_uniform ? 1 : mask, type.bytes, true, false, [&](int lane, char* at) {
      for (int n = 0; n < type.words(); ++n) words[n][lane] = read_word(at + 4 * n, type);
    });
    for (int n = 0; n < type.words() && first != kDiscarded; ++n) {
      if (is_uniform) words[n].fill(uint32_t(words[n][0]));
      Out<uint32_t>{first + n}.write(warp, mask, words[n]);
    }
  };
}

template <Space kSpace>
Action store(Decoder& d) {
  const Type type(d);
  const Address address(d, kSpace);
  const int first = d.next(Kind::Register).number;
  return [=](Warp& warp, Mask mask) {
    address.each(warp, mask, type.bytes, false, true, [&](int lane, char* at) {
      if (type.bytes < 4) return void(std::memcpy(at, &warp.registers[first][lane], type.bytes));
      for (int n = 0; n < type.words(); ++n) {
        std::memcpy(at + 4 * n, &warp.registers[first == kZero ? kZero : first + n][lane], 4);
      }
    });
  };
}

// Each of the first lanes gives the address of a row of 16 bytes, and four lanes get a word of it.
Action load_matrices(Decoder& d) {
  constexpr int kRows = 8;
  d.require("16"), d.require("M88");
  const int matrices = 1 << d.choice({"1", "2", "4"}, 0);
  const int first = d.out<uint32_t>().number;
  const Address address(d, Space::Shared);
  return [=](Warp& warp, Mask mask) {
    Out<uint32_t>::Values words[4];
    const Mask rows = (uint64_t(1) << matrices * kRows) - 1;
    address.each(warp, rows, 16, true, false, [&](int lane, char* at) {
      std::memcpy(&words[lane / kRows][lane % kRows * 4], at, 16);
    });
    for (int n = 0; n < matrices; ++n) Out<uint32_t>{first + n}.write(warp, mask, words[n]);
  };
}

enum class Update { Add, Max, Or };

template <class T>
Action atomic_of(Decoder& d, Space space, bool returns, Update update) {
  if (std::is_floating_point_v<T> && update != Update::Add) d.refuse("modifier");
  const Flush flush(d.has("FTZ"));
  d.allow({"RN"});
  if (returns && d.flag_out().number != kDiscarded) d.refuse("operand");
  const Out<T> out = returns ? d.out<T>() : Out<T>{};
  const Address address(d, space);
  const In<T> term = d.in<T>();
  return [=](Warp& warp, Mask mask) {
    typename Out<T>::Values old{};
    address.each(warp, mask, sizeof(T), true, true, [&](int lane, char* at) {
      T sum = old[lane] = read<T>(at);
      if constexpr (std::is_same_v<T, float>) {
        sum = flush(flush(sum) + flush(term.of(warp)(lane)));
      } else if constexpr (std::is_same_v<T, double>) {
        sum += term.of(warp)(lane);
      } else {
        const T own = term.of(warp)(lane);
        sum = update == Update::Add  ? sum + own
              : update == Update::Or ? sum | own
                                     : std::max(sum, own);
      }
      std::memcpy(at, &sum, sizeof sum);
    });
    out.write(warp, mask, old);
  };
}

template <Space kSpace, bool kReturns>
Action atomic(Decoder& d) {
  const auto update = Update(d.choice({"ADD", "MAX", "OR"}));
  constexpr decltype(&atomic_of<float>) kOfType[] = {atomic_of<uint32_t>, atomic_of<uint64_t>,
                                                     atomic_of<float>, atomic_of<double>};
  return kOfType[d.choice({"32", "64", "F32", "F64"}, 0)](d, kSpace, kReturns, update);
}

}  // namespace

Opcodes memory_opcodes() {
  return {
      {"ATOMG", atomic<Space::Global, true>, Pipe::Memory, h100::kL2},
      {"LD", load<Space::Generic>, Pipe::Memory, h100::kL1},
      {"LDC", load<Space::Constant>, Pipe::Memory, h100::kConstant},
      {"LDG", load<Space::Global>, Pipe::Memory, h100::kL1},
      {"LDL", load<Space::Local>, Pipe::Memory, h100::kL1},
      {"LDS", load<Space::Shared>, Pipe::Memory, h100::kShared},
      {"LDSM", load_matrices, Pipe::Memory, h100::kShared},
      {"REDG", atomic<Space::Global, false>, Pipe::Memory},
      {"ST", store<Space::Generic>, Pipe::Memory},
      {"STG", store<Space::Global>, Pipe::Memory},
      {"STL", store<Space::Local>, Pipe::Memory},
      {"STS", store<Space::Shared>, Pipe::Memory},
  };
}

}  // namespace sass
