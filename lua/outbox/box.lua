--- The class of boxes: their life, their log and their emitting. Other modules add the rest.
local check = require("outbox.check")

---@alias outbox.Logger fun(level: "info"|"warn"|"error", message: string, fields: table)

---@class outbox.Box
---@field _core outbox.core.Box
---@field _log? outbox.Logger
---@field _retry? outbox.RetryPolicy as it was given to `open`
---@field _url string
---@field _options outbox.Options
---@field _disabled boolean
---@field _closed? boolean
---@field _worker outbox.WorkerState
local Box = { __name = "outbox.Box" }
Box.__index = Box

--- Passes on what the core has to say. A logger that fails loses no line, and stops no work.
function Box:_relay_log()
  while self._log do
    local level, message, subscription, id = self._core:next_log_line()
    if not level then
      return
    end
    local logged, problem =
      pcall(self._log, level, message, { subscription = subscription, id = id })
    if not logged then
      io.stderr:write(("outbox: %s: %s (log failed: %s)\n"):format(level, message, problem))
    end
  end
end

---@param level "info"|"warn"|"error"
---@param message string
function Box:_say(level, message)
  self._core:say(level, message)
  self:_relay_log()
end

---@return nil
---@return string message
---@return outbox.Code code
function Box._refusal_when_disabled()
  return nil, "the outbox is turned off by DISABLE_OUTBOX", "disabled"
end

--- Relays the log, and returns its arguments.
---@param ... any
---@return any ...
function Box:_returning(...)
  self:_relay_log()
  return ...
end

---@class outbox.EmitOptions
---@field transaction? outbox.Database write through it, inside whatever transaction is open on it
---@field dedupe_key? string|integer the same tenant and key give the same id, stored once
---@field delay_ms? integer deliver no earlier

local check_emit_options = check.options({
  dedupe_key = function(value, name)
    if math.type(value) == "integer" then
      return tostring(value)
    end
    return check.string(value, name) ~= "" and value or error(name .. " must not be empty", 0)
  end,
  delay_ms = check.duration(0),
  transaction = function(value, name)
    if type(value) ~= "table" or not value._insert then
      check.refuse(name, "what box:attach returned", value)
    end
    return value
  end,
})

--- Raises at the caller of `emit`, since a write must not commit without its event.
---@param db outbox.Database
---@param delay_ms integer
---@param id string
---@return string id
local function insert(db, delay_ms, id, tenant, type, aggregate_type, aggregate_id, json, at)
  local inserted, message =
    db:_insert(id, tenant, type, aggregate_type, aggregate_id, json, at, delay_ms)
  if not inserted then
    error(("emit: the event was not written in the host's transaction: %s"):format(message), 2)
  end
  return id
end

--- Returns the event's id once no death of this process can lose it, or raises.
---@param event_type string
---@param aggregate_type string
---@param aggregate_id string|integer
---@param payload any a JSON value
---@param tenant? string
---@param options? outbox.EmitOptions
---@return string? id nil only under DISABLE_OUTBOX
---@return string? message
---@return outbox.Code? code
function Box:emit(event_type, aggregate_type, aggregate_id, payload, tenant, options)
  if self._disabled then
    return Box._refusal_when_disabled()
  end
  local key, delay_ms
  if options ~= nil then
    options = check_emit_options(options, "emit: options")
    key, delay_ms = options.dedupe_key, options.delay_ms
    local db = options.transaction
    if db and db._box ~= self then
      error("emit: options.transaction is attached to another box", 2)
    elseif db then
      return insert(
        db,
        delay_ms or 0,
        self._core:prepare(event_type, aggregate_type, aggregate_id, payload, tenant, key)
      )
    end
  end
  local id, more =
    self._core:emit(event_type, aggregate_type, aggregate_id, payload, tenant, key, delay_ms)
  if more then
    self:_relay_log()
  end
  return id or error(more, 2)
end

--- Returns once all that this box emitted is committed.
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:flush()
  return self:_returning(self._core:flush())
end

--- Flushes and ends all work. What it could not store stays in the spool, and is reported.
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:close()
  if self._closed then
    return true
  end
  self:stop_polling()
  self:_withdraw_pollfd()
  self._closed = true
  local closed, message, code = self._core:close()
  self:_relay_log()
  if not self._luv then -- or else the loop does, once it lets go of the descriptor
    self._core:free()
  end
  if closed then
    return true
  end
  return nil, message, code
end

function Box:__close()
  local closed, message = self:close()
  if not closed and not (self._log and pcall(self._log, "warn", message, {})) then
    io.stderr:write("outbox: warn: ", message, "\n")
  end
end

--- A loop keeps its box alive, so here it is being finalized too, and must not be touched.
function Box:__gc()
  self._polling = self._polling and self._polling.served and self._polling or nil
  self._worker.pollfd = nil
  self:__close()
end

return Box
