/* The embedded store. */
#pragma once

#include "store/store.h"

extern const ob_driver ob_sqlite_driver;
