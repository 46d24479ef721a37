---@meta outbox.core
--- The C module's interface, for the type checker. It is not public.
--- A call that can fail at run time returns nil, a message and a code.

---@class outbox.core
---@field sqlite lightuserdata the embedded store's driver
---@field null lightuserdata
---@field array_metatable table
local core = {}

---@class outbox.core.Options
---@field create boolean
---@field spool_dir? string
---@field spool_bytes integer
---@field retry string JSON
---@field flush_ms integer
---@field flush_events integer
---@field lease_ms integer
---@field wait_ms integer
---@field sync boolean
---@field collects_log boolean lines wait for `next_log_line`, instead of going to standard error

---@param driver lightuserdata
---@param url string
---@param options outbox.core.Options
---@return outbox.core.Box?, string?, outbox.Code?
function core.open(driver, url, options) end

--- Writes a value as JSON, by the rules for payloads, or raises.
---@param value any
---@param name? string what to call it in errors
---@return string
function core.encode(value, name) end

--- For text that has been checked.
---@param text string
---@return any
function core.decode(text) end

--- Checks and decodes an object, whose `payload` stays text, as from `json`. It raises.
---@param text string
---@return table
function core.decode_envelope(text) end

--- Checks JSON text, and wraps it so that a payload keeps it as it is.
---@param text string
---@return userdata
function core.json(text) end

---@param failures integer
---@return integer
function core.backoff_ms(failures) end

---@return integer ms on a clock that never steps
function core.steady_ms() end

--- After `close`, all methods raise but `close`, `free` and `next_log_line`.
---@class outbox.core.Box
local Box = {}

---@return true?, string?, outbox.Code?
function Box:close() end

function Box:free() end

---@return ("info"|"warn"|"error")? level
---@return string message
---@return string? subscription
---@return string? id
function Box:next_log_line() end

---@param level "info"|"warn"|"error"
---@param message string
function Box:say(level, message) end

---@param ms integer
function Box:move_clock(ms) end

---@return integer count of the forks that this copy of the box came out of as the child
function Box:forks() end

---@param type string
---@param aggregate_type string
---@param aggregate_id string|integer
---@param payload any
---@param tenant? string
---@param dedupe_key? string
---@param delay_ms? integer
---@return string? id
---@return boolean|string more whether log lines wait, or why it failed
function Box:emit(type, aggregate_type, aggregate_id, payload, tenant, dedupe_key, delay_ms) end

--- Checks and encodes an event as `emit` would, for a host's transaction to insert.
---@param type string
---@param aggregate_type string
---@param aggregate_id string|integer
---@param payload any
---@param tenant? string
---@param dedupe_key? string
---@return string id, string tenant, string type, string aggregate_type, string aggregate_id
---@return string json, integer created_at
function Box:prepare(type, aggregate_type, aggregate_id, payload, tenant, dedupe_key) end

---@return true?, string?, outbox.Code?
function Box:flush() end

--- Moves the intake table's rows to the log.
---@return true?, string?, outbox.Code?
function Box:take_in() end

--- What only one kind of store does for a host's transactions. Its driver names the requests.
---@param request string
---@param ... string
---@return string?, string?, outbox.Code?
function Box:serve_host(request, ...) end

---@param name string
---@param role "handler"|"map"|"none"
---@return true?, string?, outbox.Code?
function Box:offer(name, role) end

---@param poll_ms? integer
---@return true?, string?, outbox.Code?
function Box:serve(poll_ms) end

---@return boolean
function Box:is_serving() end

function Box:stop() end

--- Until the result is closed, SIGTERM or SIGINT keeps the worker from starting anything.
---@return table
function Box:heed_signals() end

---@return boolean
function Box:is_signalled() end

--- Nothing starts, and the worker is not idle, until it has looked at the store again.
function Box:reconsider() end

---@param limit integer
---@return true?, string?, outbox.Code?
function Box:begin_batch(limit) end

---@return integer delivered, integer failed
function Box:end_batch() end

---@param longest_wait_ms integer
---@return ("done"|"more")?, string?, outbox.Code?
function Box:advance(longest_wait_ms) end

---@param may_wait boolean for a lock
---@return integer idle_ms or -1
function Box:attend(may_wait) end

---@return integer?, string?, outbox.Code?
function Box:pollfd() end

--- Waits for that descriptor, a signal, or the time.
---@param ms integer
function Box:await(ms) end

--- Makes that descriptor readable.
function Box:ring() end

---@param metatable table for the event
---@return integer? ticket
---@return string subscription
---@return outbox.Event event
---@return boolean is_map
function Box:take(metatable) end

---@param ticket integer
---@param failure? outbox.Failure
function Box:finish(ticket, failure) end

---@param ticket integer
---@param json string what the webhook's map returned
function Box:forward(ticket, json) end

--- Rows are tables with the fields of csrc/store/records.h.
---@class outbox.core.Census
---@field pending integer
---@field delivered integer
---@field failed integer
---@field buffered integer
---@field intake integer
---@field oldest_at integer
---@field head integer
---@field now integer
---@field steady_now integer
---@field lanes table[]
---@field history outbox.Interval[]
---@field subscriptions table[] with `backlog`, `dead`, `oldest_at` and `rate` besides

---@param tenant? string
---@param by_subscription boolean
---@param minutes? integer of history
---@param history_of? string a subscription
---@return outbox.core.Census?, string?, outbox.Code?
function Box:census(tenant, by_subscription, minutes, history_of) end

---@class outbox.core.Dossier
---@field cursor integer
---@field done boolean
---@field routed integer
---@field now integer
---@field steady_now integer
---@field events table[]
---@field queue table[]
---@field retries table[]
---@field receipts table[]
---@field attempts table[]
---@field subscriptions table[]

---@class outbox.core.Paging
---@field ascending? boolean
---@field dead_letters? boolean
---@field limit? integer
---@field scan? integer
---@field cursor? integer

---@param filter outbox.Filter
---@param paging outbox.core.Paging
---@return outbox.core.Dossier?, string?, outbox.Code?
function Box:search(filter, paging) end

---@return outbox.SpoolReport[]?, string?, outbox.Code?
function Box:spools() end

---@return outbox.About?, string?, outbox.Code?
function Box:about() end

---@param name string
---@return table? row, string?, outbox.Code?
function Box:subscription(name) end

---@param name string
---@param definition string JSON
---@param previous? string "conflict" unless this is what is stored
---@param from_start boolean
---@return true?, string?, outbox.Code?
function Box:define(name, definition, previous, from_start) end

---@param name string
---@param paused boolean
---@return true?, string?, outbox.Code?
function Box:set_paused(name, paused) end

---@param name string
---@return integer? discarded, string?, outbox.Code?
function Box:unsubscribe(name) end

--- One transaction of a long job. It brings `progress` up to date.
---@param job "retry"|"discard"|"replay"|"cleanup"
---@param filter outbox.Filter
---@param progress { dry_run?: boolean, count?: integer, done?: boolean }
---@return table?, string?, outbox.Code?
function Box:step(job, filter, progress) end

return core
