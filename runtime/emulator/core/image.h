// What a kernel's library holds besides code: its __shared__ variables and its constants.
#pragma once

#include <cxxabi.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "opmill/emulator/abi.h"

namespace opmill::emulator {

struct Span {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool holds(uintptr_t address, size_t size = 1) const {
    return address >= begin && address < end && size <= end - address;
  }
};

struct SharedVariable {
  std::string symbol;
  Span span;

  // A `__device__` or `__constant__` variable is laid out as a shared one, and has this ABI tag.
  bool is_global() const { return symbol.find("opmill_device") != std::string::npos; }

  // "kernel<float>(Params)::partial" gives "partial".
  std::string name() const {
    char* demangled = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
    std::string full = demangled ? demangled : symbol;
    free(demangled);
    if (is_global()) full = full.substr(0, full.rfind("[abi:"));
    return full.substr(full.rfind(':') + 1);
  }
};

class Image {
 public:
  explicit Image(const void* kernel) : kernel_(reinterpret_cast<uintptr_t>(kernel)) {
    dl_iterate_phdr([](dl_phdr_info* info, size_t,
                       void* self) -> int { return static_cast<Image*>(self)->adopt(*info); },
                    this);
  }

  bool has_symbols() const { return has_symbols_; }

  bool is_constant(uintptr_t address, size_t size) const {
    for (const Span& span : constants_) {
      if (span.holds(address, size)) return true;
    }
    return false;
  }

  // The variable that an access was meant for, even if it is a little out of bounds.
  const SharedVariable* shared_near(uintptr_t address) const {
    constexpr size_t kUnderrun = 4096;
    for (const SharedVariable& variable : shared_) {
      if (variable.span.holds(address)) return &variable;
    }
    for (const SharedVariable& variable : shared_) {
      if (address + kUnderrun - variable.span.begin < kSharedSpacing) return &variable;
    }
    return nullptr;
  }

 private:
  bool adopt(const dl_phdr_info& info) {
    std::vector<Span> constants;
    bool holds_kernel = false;
    for (int i = 0; i < info.dlpi_phnum; ++i) {
      const ElfW(Phdr) & segment = info.dlpi_phdr[i];
      const uintptr_t begin = info.dlpi_addr + segment.p_vaddr;
      const Span span{begin, begin + segment.p_memsz};
      const bool loaded = segment.p_type == PT_LOAD;
      holds_kernel |= loaded && span.holds(kernel_);
      if ((loaded && !(segment.p_flags & PF_W)) || segment.p_type == PT_GNU_RELRO) {
        constants.push_back(span);
      }
    }
    if (!holds_kernel) return false;
    constants_ = constants;
    read_file(info.dlpi_name, info.dlpi_addr);
    return true;
  }

  void read_file(const char* path, uintptr_t base) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    const size_t size = lseek(file, 0, SEEK_END);
    void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (bytes == MAP_FAILED) return;
    read_symbols(static_cast<const char*>(bytes), base);
    munmap(bytes, size);
  }

  void read_symbols(const char* file, uintptr_t base) {
    const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(file);
    const auto* sections = reinterpret_cast<const ElfW(Shdr)*>(file + header.e_shoff);
    for (int i = 0; i < header.e_shnum; ++i) {
      if (sections[i].sh_type != SHT_SYMTAB) continue;
      has_symbols_ = true;
      const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(file + sections[i].sh_offset);
      const char* names = file + sections[sections[i].sh_link].sh_offset;
      for (size_t j = 0; j < sections[i].sh_size / sizeof(*symbols); ++j) {
        const ElfW(Sym) & symbol = symbols[j];
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size > 0 &&
            symbol.st_value % kSharedSpacing == 0 && symbol.st_shndx < header.e_shnum &&
            (sections[symbol.st_shndx].sh_flags & SHF_WRITE)) {
          const uintptr_t begin = base + symbol.st_value;
          shared_.push_back({names + symbol.st_name, {begin, begin + symbol.st_size}});
        }
      }
    }
  }

  uintptr_t kernel_;
  bool has_symbols_ = false;
  std::vector<Span> constants_;
  std::vector<SharedVariable> shared_;
};

}  // namespace opmill::emulator
