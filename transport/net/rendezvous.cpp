#include "transport/net/rendezvous.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "transport/exchange.hpp"
#include "transport/unix_socket.hpp"

namespace unjam::core {
namespace {

// A job on one host that is whole by then opens no port.
constexpr std::chrono::milliseconds kHeadStartOfThisHost{50};

UnsharedFile datagram_socket() {
  return UnsharedFile(File(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
}

// A card's text is its host's key, and then its addresses.
u64 host_on(std::string_view card) {
  u64 host = 0;
  card.copy(reinterpret_cast<char*>(&host), sizeof host);
  return host;
}

std::vector<Address> addresses_on(std::string_view card) {
  std::vector<Address> addresses;
  for (std::size_t at = sizeof(u64);
       at + sizeof(Address) <= card.size() && addresses.size() < kMaxRails; at += sizeof(Address)) {
    std::memcpy(&addresses.emplace_back(), &card[at], sizeof(Address));
  }
  return addresses;
}

bool is_for_rendezvous(const Message& message) {
  return message.topic == Topic::kCard || message.topic == Topic::kHangUp ||
         are_last_words(message);
}

}  // namespace

Rendezvous::Rendezvous(const UniqueId& id, const std::string& job, Root root,
                       NetworkSettings settings, int rank, int size)
    : root_(std::move(root)),
      settings_(std::move(settings)),
      secret_(siphash(siphash({}, settings_.secret), bytes_of(id))),
      beacon_name_(fmt::format("unjam-{}-{}-far", geteuid(), job)),
      host_(host_key(settings_)),
      rank_(rank),
      size_(size),
      card_texts_(size) {}

bool Rendezvous::should_begin() {
  if (!started_) started_ = Clock::now();
  if (proxy_ || !problem_.empty() || root_.addresses.empty() || size_ == 1) return false;
  if (root_.host != host_) return true;
  if (rank_ == 0) return Clock::now() - *started_ >= kHeadStartOfThisHost;
  const AbstractAddress beacon(beacon_name_);
  return connect(datagram_socket().get(), beacon.get(), beacon.length) == 0;
}

void Rendezvous::begin() {
  try {
    const std::vector<Interface> interfaces = find_interfaces(settings_.interfaces);
    if (interfaces.empty()) {
      fail(Code::kInvalidSetting, "no network interface with an address matches {:?}",
           settings_.interfaces);
    }
    auto proxy = std::make_unique<Proxy>(secret_, rank_, settings_, interfaces);
    if (rank_ == 0) {
      const u16 port = root_.addresses.front().port;
      UnsharedFile listener = listen_on_port(port);
      if (!listener) fail_system(fmt::format("listen on port {} for other hosts", port));
      proxy->set_extra_listener(std::move(listener));
    }
    proxy_ = std::move(proxy);
  } catch (const Error& error) {
    if (!root_.host) throw;
    problem_ = error.what();
    return;
  }
  std::string& card = card_texts_[rank_] = bytes_of(host_);
  for (const Interface& interface : proxy_->interfaces()) card += bytes_of(interface.address);
  cards_ |= only(rank_);
  if (rank_ == 0) return;
  std::vector<Route> routes;
  for (const Address& address : root_.addresses) routes.push_back({{}, address});
  proxy_->set_routes(0, routes, true);
  proxy_->send(
      0, {Topic::kCard, Code::kOk, static_cast<u64>(rank_), static_cast<u64>(size_), 0, card});
}

void Rendezvous::advance() {
  if (should_begin()) begin();
  if (!proxy_ || is_complete()) return;
  // What comes after the last card is the mesh's.
  bool is_open = true;
  u64 cards = cards_;
  const auto wanted = [&](const Message& message) {
    const bool takes = is_open && is_for_rendezvous(message);
    if (takes && message.topic == Topic::kCard) cards |= only(message.key % kMaxRanks);
    is_open = cards != all_of(size_);
    return takes;
  };
  for (const auto& [sender, message] : proxy_->take(wanted)) take(sender, message);
  if (is_complete()) complete();
}

void Rendezvous::take(int sender, const Message& message) {
  if (message.topic != Topic::kCard) told_ |= only(sender);
  if (are_last_words(message)) throw Error(message.code, message.text);
  if (message.topic == Topic::kHangUp) return void(hung_up_ |= only(sender));
  callers_ |= only(sender);
  if (message.offset != static_cast<u64>(size_) || message.key >= message.offset ||
      sender >= size_) {
    fail(Code::kInvalidArgument, "rank {} joins with size {}, but rank {} with size {}", rank_,
         size_, sender, message.offset);
  }
  card_texts_[message.key] = message.text;
  cards_ |= only(message.key);
  if (host_on(message.text) != host_) far_ranks_ |= only(message.key);
  if (rank_ != 0) return;
  lay_routes(sender);  // Now, since only a call that is refused shows that it has died.
  if (beacon_) return;
  beacon_ = datagram_socket();
  const AbstractAddress address(beacon_name_);
  if (bind(beacon_.get(), address.get(), address.length) != 0) fail_system("name a socket");
}

void Rendezvous::lay_routes(int peer) {
  proxy_->set_routes(peer, routes_between(proxy_->interfaces(), addresses_on(card_texts_[peer])),
                     false);
}

void Rendezvous::complete() {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    if (rank_ != 0) lay_routes(peer);
    for (u64 owner = 0; rank_ == 0 && owner < card_texts_.size(); ++owner) {
      proxy_->send(peer,
                   {Topic::kCard, Code::kOk, owner, card_texts_.size(), 0, card_texts_[owner]});
    }
  }
  beacon_ = {};
}

std::string Rendezvous::trouble() const {
  if (!problem_.empty()) return problem_;
  return proxy_ && rank_ != 0 && !is_complete() ? "rank 0 is at " + proxy_->trouble_with(0) : "";
}

u64 Rendezvous::tell(const Message& last_words) {
  try {
    if (should_begin()) begin();
  } catch (const Error&) {  // It must not hide the cause.
    return 0;
  }
  if (!proxy_) return 0;
  for (const auto& [sender, message] : proxy_->take(is_for_rendezvous)) callers_ |= only(sender);
  const u64 known = is_complete() ? far_ranks_ : rank_ == 0 ? callers_ : only(0);
  for (u64 rest = known & ~told_; rest != 0; rest = without_first(rest)) {
    proxy_->send(static_cast<int>(first_of(rest)), last_words);
  }
  told_ |= known;
  u64 aware = told_;
  for (u64 rest = told_; rest != 0; rest = without_first(rest)) {
    if (!proxy_->is_settled(static_cast<int>(first_of(rest)))) aware &= ~only(first_of(rest));
  }
  return aware;
}

std::unique_ptr<Proxy> Rendezvous::finish() {
  if (proxy_) proxy_->set_extra_listener({});
  return std::move(proxy_);
}

}  // namespace unjam::core
