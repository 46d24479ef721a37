#include "engine/signals.h"

#include <signal.h>

#include "base/numbers.h"

static const int stop_signals[] = {SIGTERM, SIGINT};

/* Global, as signals are. The pointers are only compared, so their box may be freed meanwhile. */
static _Atomic(const ob_setup *) heeding, signalled;
static struct sigaction previous[OB_COUNT(stop_signals)];

/* A signal that the process was started to ignore stays ignored. */
static void set_handlers(void (*handler)(int)) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
  sigfillset(&action.sa_mask);
  for (size_t i = 0; i < OB_COUNT(stop_signals); i++)
    if (previous[i].sa_handler != SIG_IGN) sigaction(stop_signals[i], &action, NULL);
}

static void on_signal(int number) {
  (void)number;
  signalled = heeding;
  set_handlers(SIG_DFL);
}

bool ob_heed_signals(const ob_setup *setup) {
  const ob_setup *nobody = NULL;
  if (!atomic_compare_exchange_strong(&heeding, &nobody, setup)) return false;
  for (size_t i = 0; i < OB_COUNT(stop_signals); i++)
    sigaction(stop_signals[i], NULL, &previous[i]);
  set_handlers(on_signal);
  return true;
}

void ob_restore_signals(void) {
  for (size_t i = 0; i < OB_COUNT(stop_signals); i++)
    sigaction(stop_signals[i], &previous[i], NULL);
  signalled = NULL;
  heeding = NULL;
}

bool ob_is_signalled(const ob_setup *setup) { return signalled == setup; }
