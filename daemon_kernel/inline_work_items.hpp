#pragma once

#include "daemon_kernel/rank_state.hpp"

namespace unjam::core {

// Iterates over a block's share of its launch's inline submission. With n blocks, block b gets work
// items b, b + n, b + 2n and so on, counted across all the submission's calls.
template <class Block>
class InlineWorkItems {
 public:
  UNJAM_PORTABLE InlineWorkItems(Block& block, EntryItem& space, const LaunchArgs& args,
                                 u32 block_index)
      : block_(block), space_(space), args_(args), number_(block_index) {}

  UNJAM_PORTABLE bool is_last() const { return number_ + args_.blocks >= args_.work_item_count(); }
  UNJAM_PORTABLE bool is_in_batch() const { return args_.work_items != nullptr; }

  // Puts the work item into the block's space, which no thread may still be reading, and syncs.
  UNJAM_PORTABLE void load() {
    if (is_in_batch()) {
      fetch_from_host(block_, space_, args_.work_items[number_]);
    } else {
      copy_words(block_, space_.call, args_.first.call, 0);
      copy_words(block_, space_.fast_plan, args_.first.fast_plan, 2);
      if (block_.thread_index() == Block::kSize - 1) space_.index = number_;
    }
    block_.sync();
    if (space_.call.numbering != Numbering::kReservation) return;
    if (block_.is_leader()) resolve_seq(space_.call);
    block_.sync();
  }

  // The space keeps its work item until the next load.
  UNJAM_PORTABLE void advance() { number_ += args_.blocks; }

 private:
  Block& block_;
  EntryItem& space_;
  const LaunchArgs& args_;
  u32 number_;
};

}  // namespace unjam::core
