#pragma once

// Checks on Status and Result that also leave a note for the report of a missed deadline.

#include <initializer_list>
#include <string_view>
#include <utility>

#include "tests/support/deadline.hpp"
#include "unjam/unjam.hpp"

/// The value of a Result, or nothing for a Status. On an error it throws, which ends the whole job.
#define MUST(...) ::unjam::test::Step(#__VA_ARGS__).require(__VA_ARGS__)

/// EXPECT_FAILURE(expression, code) or EXPECT_FAILURE(expression, code, {words of the message}).
#define EXPECT_FAILURE(expression, ...) \
  ::unjam::test::Step(#expression).expect_failure(expression, __VA_ARGS__)

namespace unjam::test {

class Step {
 public:
  using Words = std::initializer_list<std::string_view>;

  explicit Step(const char* what, Where where = Where()) : what_(what), where_(where) {
    Activity::note_step(what, where);
  }

  void require(const Status& status) const;

  template <class T>
  T require(Result<T> result) const {
    require(result.status());
    return std::move(result).value();
  }

  void expect_failure(const Status& status, Code code, Words words = {}) const;

  template <class T>
  void expect_failure(const Result<T>& result, Code code, Words words = {}) const {
    expect_failure(result.status(), code, words);
  }

 private:
  const char* what_;
  Where where_;
};

/// Starts a call and waits for it. An ended group may fail it at either point.
Status complete(const Group& group, const Call& call);

}  // namespace unjam::test
