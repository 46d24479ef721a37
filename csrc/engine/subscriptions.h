/* Creating, changing, pausing and removing subscriptions. */
#pragma once

#include "engine/session.h"

/* OB_NOT_FOUND if there is none. */
bool ob_subscription_read(ob_session session, ob_text name, ob_subscription *row, ob_error *error);

/* Stores `definition` if the stored one is still `previous`, which is empty for none; OB_CONFLICT
 * if it is not. A new subscription takes the pending events, or `from_start` all retained ones. */
bool ob_subscription_define(ob_session session, ob_text name, ob_text definition, ob_text previous,
                            bool from_start, ob_error *error);

/* Resuming also ends an outage's probing, so that work starts at once. */
bool ob_subscription_pause(ob_session session, ob_text name, bool paused, ob_error *error);

bool ob_subscription_remove(ob_session session, ob_text name, int64_t *discarded, ob_error *error);
