/* Writes a claim's finished jobs to the store. */
#pragma once

#include "engine/claim.h"
#include "engine/ledger.h"

/* Settles `claim->settling`. The caller has checked that the lease is still its own. */
void ob_settle(ob_ledger *ledger, const ob_claim *claim);

/* Logs what is worth saying about jobs whose settling has been committed. */
void ob_log_settled(ob_log *log, const ob_claim *claim);
