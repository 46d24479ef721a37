/* SIGTERM and SIGINT as a request to stop, for a program that asks for it. A flag is the only way
 * to tell a worker in time: the signal may come while a handler blocks Lua's thread. */
#pragma once

#include "engine/setup.h"

/* Takes the two signals over for one box. False if another box has them. The first signal gives
 * both their default action back, so that a second one ends the process. */
bool ob_heed_signals(const ob_setup *setup);

/* Gives them back to whoever had them, and forgets any that came. */
void ob_restore_signals(void);

bool ob_is_signalled(const ob_setup *setup);
