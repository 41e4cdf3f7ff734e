#include "job/control/run_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/network.h"
#include "base/output.h"
#include "base/poll.h"
#include "base/temporary.h"
#include "base/text.h"
#include "job/run_folder.h"
#include "tbe/error.h"

namespace tbe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contact, job, host, listens_on, addresses, port, token)

namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "lock";
constexpr const char* kContactName = "control.json";
constexpr const char* kAllAddresses = "0.0.0.0";

[[noreturn]] void refuse_run(const fs::path& run, int error) {
  throw InputError(fmt::format("cannot use {} for --out: {}", quote(run.string()),
                               std::generic_category().message(error)));
}

// Whether `path` still names the open file. The lock's last holder may have deleted it since.
bool still_named(int descriptor, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  // Other errors may be transient.
  if (stat(path.c_str(), &named) != 0) return errno != ENOENT && errno != ENOTDIR;
  return fstat(descriptor, &opened) == 0 && opened.st_ino == named.st_ino;
}

// The coordinator listens on IPv4 only.
std::vector<std::string> external_addresses() {
  std::vector<std::string> addresses = interface_addresses();
  std::erase_if(addresses,
                [](const std::string& each) { return each.find(':') != std::string::npos; });
  return addresses;
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string name_of_run(const fs::path& run) {
  return (fs::absolute(run) / "").lexically_normal().parent_path().filename().string();
}

RunLock::RunLock(const fs::path& run) : run_(run) {
  std::error_code error;
  fs::create_directories(run, error);
  if (error) refuse_run(run, error.value());
  // Retry for a second: `is_held` takes the lock briefly, and a killed job may not yet be gone.
  const bool taken = poll_until(1, [&] {
    const int descriptor = open((run / kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) refuse_run(run, errno);
    const int failure = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (failure == 0 && still_named(descriptor, run / kLockName)) {
      descriptor_ = descriptor;
      return true;
    }
    close(descriptor);
    if (failure == 0 || failure == EWOULDBLOCK) return false;
    throw InputError(fmt::format("cannot use {} for --out: its file system gives no locks ({})",
                                 quote(run.string()), std::generic_category().message(failure)));
  });
  if (taken) return;
  throw InputError(fmt::format(
      "another job is running in {}: end it with tbe stop, or give --out another folder",
      quote(run.string())));
}

void RunLock::release() {
  if (descriptor_ < 0) return;
  if (intact()) {
    // A rank may have been killed, and the job may have had nothing to write after that.
    remove_stale_temporaries(run_);
    remove_stale_temporaries(RunFolder(run_).checkpoints());
    unlink((run_ / kContactName).c_str());
    unlink((run_ / kLockName).c_str());
  }
  close(std::exchange(descriptor_, -1));
}

bool RunLock::intact() const { return still_named(descriptor_, run_ / kLockName); }

bool RunLock::is_held(const fs::path& run) {
  const int descriptor = open((run / kLockName).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool held = flock(descriptor, LOCK_SH | LOCK_NB) != 0;
  close(descriptor);
  return held;
}

Contact Contact::make(const std::string& listens_on, int port) {
  return {.host = host_name(),
          .listens_on = listens_on,
          .addresses = listens_on == kAllAddresses ? external_addresses() : std::vector{listens_on},
          .port = port,
          .token = random_hex(32)};
}

std::optional<Contact> Contact::read(const fs::path& run) {
  // On NFS, opening the folder refreshes this host's cache of it.
  std::error_code ignored;
  const fs::directory_iterator listing(run, ignored);
  try {
    return parse_line(read_text(run / kContactName).value_or("")).get<Contact>();
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void Contact::write(const fs::path& run) const {
  replace_text(run / kContactName, to_line(*this) + "\n", {.mode = S_IRUSR | S_IWUSR});
}

std::vector<std::string> Contact::routes() const {
  if (host == host_name())
    return listens_on == kAllAddresses ? std::vector<std::string>{"127.0.0.1"} : addresses;
  // An address that this host also has would lead to another program, which must not get the token.
  std::vector<std::string> own = external_addresses();
  own.emplace_back("127.0.0.1");
  std::vector<std::string> foreign = addresses;
  std::erase_if(foreign,
                [&](const std::string& each) { return std::ranges::count(own, each) > 0; });
  return foreign;
}

Message list_as_target(HttpServer& server, const fs::path& run) {
  const std::string name = name_of_run(run);
  const std::string path = fmt::format("/metrics/{:x}", std::hash<std::string>()(name));
  server.add_path(path, "/metrics");
  return {{"targets", {server.endpoint()}},
          {"labels", {{"run", name}, {"__metrics_path__", path}}}};
}

void log_event(const fs::path& run, const std::string& kind, int64_t step,
               const std::string& text) {
  const Message event = {{"time", utc_now()}, {"kind", kind}, {"step", step}, {"text", text}};
  constexpr int64_t kMostBytes = 4 << 20;
  shorten_log(run / "events.jsonl", kMostBytes);
  try {
    append_line(run / "events.jsonl", to_line(event));
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): it is no reason to end the job
  }
}

}  // namespace tbe
