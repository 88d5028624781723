/* Checks the direct protocol's promise: no peer uses a member's buffers after that member's work
 * item has ended, whether it succeeded or failed. It also checks that every member ends.
 *
 * It models DirectProtocol and Runner::withdraw_buffers for one work item in which each member uses
 * all the others' buffers. Any member may fail at any time, and the others learn of that later.
 * Memory is sequentially consistent, which store_before_loads provides. No member dies.
 *
 * Each BUG_ macro plants a bug that the search must find. */

#define MEMBERS 3
#define CHUNKS 2

mtype = { absent, moving, paused, finished };

/* What each member has written to its peers' inboxes. */
mtype direct_state[MEMBERS] = absent;
bool has_offered[MEMBERS];
bool withdrawn[MEMBERS];

bool has_ended[MEMBERS];

#define NEXT ((_pid + 1) % MEMBERS)
#define PREVIOUS ((_pid + 2) % MEMBERS)

inline poll_withdrawals() {
  must_stop = withdrawn[NEXT];
  must_stop = must_stop || withdrawn[PREVIOUS]
}

inline await_inactive_peers() {
  direct_state[NEXT] != moving;
  direct_state[PREVIOUS] != moving
}

inline withdraw() {
#ifdef BUG_WAIT_BEFORE_WITHDRAWING
  await_inactive_peers();
  withdrawn[_pid] = true
#else
  withdrawn[_pid] = true;
#ifndef BUG_WITHDRAWAL_DOES_NOT_WAIT
  await_inactive_peers()
#endif
#endif
}

/* One run of the protocol, which stops when it is blocked, preempted or through with its share. */
inline run_protocol() {
#ifdef BUG_POLL_BEFORE_ENTERING
  poll_withdrawals();
  direct_state[_pid] = moving;
  has_offered[_pid] = true;
#else
  direct_state[_pid] = moving;
  has_offered[_pid] = true;
  poll_withdrawals();
#endif
  must_stop = must_stop || !has_offered[NEXT] || !has_offered[PREVIOUS];
  do
  :: must_stop || chunks == CHUNKS -> break
  :: else ->
    atomic { assert(!has_ended[NEXT] && !has_ended[PREVIOUS]); chunks++ }
    if
    :: must_stop = true
    :: poll_withdrawals()
    fi
  od;
  must_stop = false;
#ifdef BUG_STAYS_ACTIVE_WHEN_STOPPED
  direct_state[_pid] = (chunks == CHUNKS -> finished : moving)
#else
  direct_state[_pid] = (chunks == CHUNKS -> finished : paused)
#endif
}

#ifdef BUG_ENDS_BEFORE_PAUSED_PEERS
#define IS_DONE(peer) (direct_state[peer] != moving)
#else
#define IS_DONE(peer) (direct_state[peer] == finished)
#endif

active [MEMBERS] proctype member() {
  byte chunks;
  bool must_stop;
  do
  :: chunks < CHUNKS -> run_protocol()
  :: chunks == CHUNKS && IS_DONE(NEXT) && IS_DONE(PREVIOUS) -> break
  :: true -> /* It has failed. */
    if
    :: has_offered[_pid] -> withdraw()
    :: else
    fi;
    break
  od;
  has_ended[_pid] = true
}
