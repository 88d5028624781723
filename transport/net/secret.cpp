#include "transport/net/secret.hpp"

#include <sys/random.h>

#include <bit>
#include <cstring>

#include "base/fail.hpp"

namespace unjam::core {
namespace {

static_assert(std::endian::native == std::endian::little);

struct SipState {
  std::array<u64, 4> v;

  void stir(int rounds) {
    for (; rounds != 0; --rounds) {
      v[0] += v[1], v[1] = std::rotl(v[1], 13) ^ v[0], v[0] = std::rotl(v[0], 32);
      v[2] += v[3], v[3] = std::rotl(v[3], 16) ^ v[2];
      v[0] += v[3], v[3] = std::rotl(v[3], 21) ^ v[0];
      v[2] += v[1], v[1] = std::rotl(v[1], 17) ^ v[2], v[2] = std::rotl(v[2], 32);
    }
  }
  void absorb(u64 word) { v[3] ^= word, stir(2), v[0] ^= word; }
  u64 squeeze(std::size_t index, u64 mark) {
    v[index] ^= mark;
    stir(4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
  }
};

}  // namespace

Key siphash(const Key& key, std::string_view bytes) {
  SipState state{{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d ^ 0xee,
                  key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573}};
  const u64 length = bytes.size();
  for (bool last = false; !last;) {
    u64 word = 0;
    last = bytes.size() < sizeof word;
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&word), sizeof word));
    state.absorb(last ? word | length << 56 : word);
  }
  const u64 first = state.squeeze(2, 0xee);
  return {first, state.squeeze(1, 0xdd)};
}

Key random_key() {
  Key key{};
  if (getrandom(key.data(), sizeof key, 0) != sizeof key) fail_system("get random bytes");
  return key;
}

}  // namespace unjam::core
