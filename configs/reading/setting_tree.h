#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "configs/reading/setting.h"

namespace baton {

// Collects notices for the user. The most important are sent first, and the keys that have no effect share
// the last line.
class Notices {
 public:
  void add(std::string line);

  // For a setting that would have changed the run, had something else not decided. These come first.
  // `why` follows the words "has no effect", here and below.
  void overruled(const Setting& setting, std::string why);

  // For a setting that merely has no use.
  void no_effect(const Setting& setting, std::string why = "here (docs/migrating.md says why)");

  void send(const Notify& notify, const Notify& notify_last) const;

 private:
  // The keys of one file that have no effect for one reason.
  struct Group {
    std::string origin;
    std::string why;
    std::vector<std::string> keys;

    std::string sentence() const;
  };
  static void join(std::vector<Group>& groups, const Setting& setting, std::string why);

  std::vector<Group> overruled_;
  std::vector<std::string> lines_;
  std::vector<Group> unused_;
};

// The settings of every file and override. Each keeps its layer, and a lookup takes the highest. So a key
// that was translated from a dialect and its native equivalent compete by layer alone. A null hides what
// earlier layers gave at or below its key.
class SettingTree {
 public:
  void add(Setting setting) { settings_.push_back(std::move(setting)); }
  const std::vector<Setting>& all() const { return settings_; }

  // The setting that wins for `key`, or null. Valid until the tree changes.
  const Setting* find(std::string_view key) const;
  bool stated(std::string_view key) const;

  // `key` as the user wrote it, for the start of a message.
  std::string where(std::string_view key) const;

  // Removes `key` from every layer and returns the setting that won.
  std::optional<Setting> take(std::string_view key);

  // The same for every key below `section`.
  std::vector<Setting> take_section(std::string_view section);

  // Removes the settings of `key` whose value is `json`, uncovering earlier ones. Returns the one that won.
  std::optional<Setting> take_value(std::string_view key, std::string_view json);

  // Removes the settings that `chosen` picks, whether they won or not, and returns them.
  std::vector<Setting> take_if(const std::function<bool(const Setting&)>& chosen);

  void rename(std::string_view from, std::string_view to);

  // Adds a setting with the origin, spelling and layer of `source`.
  void set(Setting source, std::string_view key, std::string_view json);
  void imply(Setting source, std::string_view key, std::string_view json);

  // Refuses a file that gives one key two values, under two spellings.
  void refuse_conflicts() const;

  Notices notices;
  std::vector<Setting> automatic;  // Those that said "auto" and so took a default.
  std::string tokenizer_error;     // For `DataConfig`.

 private:
  std::vector<Setting> settings_;
};

}  // namespace baton
