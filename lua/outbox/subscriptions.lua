--- Creating, changing, pausing and removing subscriptions.
local check = require("outbox.check")
local core = require("outbox.core")
local retry = require("outbox.retry")

---@class outbox.Box
local Box = require("outbox.box")

--- A subscription as it is stored, in JSON. An absent field has its default.
---@class outbox.Definition
---@field patterns string[]
---@field tenant? string
---@field retry? outbox.RetryPolicy if absent, that of the box that serves it
---@field ordered? boolean
---@field lanes? integer
---@field timeout_ms? integer
---@field concurrency? integer
---@field webhook? table

---@param a any
---@param b any
---@return boolean
local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  end
  for key, value in pairs(a) do
    if not same(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

--- A subscription's own retry policy, over the one that was given to `open`.
---@param own? outbox.RetryPolicy
---@return outbox.RetryPolicy?
function Box:_retry_policy(own)
  if not (own and self._retry) then
    return own or self._retry
  end
  local policy = {}
  for _, source in ipairs({ self._retry, own }) do
    for key, value in pairs(source) do
      policy[key] = value
    end
  end
  if own.base_ms then
    policy.schedule_ms = own.schedule_ms
  end
  return policy
end

--- Stores what `revise` makes of the current definition, unless that is no change. If another
--- process gets in between, `revise` is called again.
---@param name string
---@param revise fun(current?: outbox.Definition): outbox.Definition?, string?, outbox.Code?
---@param from? "pending"|"start"
---@return outbox.Definition? stored
---@return string? message
---@return outbox.Code? code
function Box:_define(name, revise, from)
  while true do
    local row, message, code = self._core:subscription(name)
    if not row and code ~= "not_found" then
      return nil, message, code
    end
    local current = row and core.decode(row.definition)
    local wanted, refusal, refusal_code = revise(row and core.decode(row.definition))
    if not wanted then
      return nil, refusal, refusal_code
    end
    if current and (current.webhook == nil) ~= (wanted.webhook == nil) then
      local kind = current.webhook and "webhook" or "handler"
      return nil, ("%s is a %s: unsubscribe it first"):format(name, kind), "conflict"
    end
    table.sort(wanted.patterns)
    if same(current, wanted) then
      return wanted
    end
    local stored
    stored, message, code =
      self._core:define(name, core.encode(wanted), row and row.definition, from == "start")
    if stored or code ~= "conflict" then
      return stored and wanted, message, code
    end
  end
end

---@class outbox.SubscribeOptions
---@field tenant? string
---@field retry? outbox.RetryPolicy
---@field ordered? boolean
---@field lanes? integer how many workers may serve it at once
---@field timeout_ms? integer
---@field from? "pending"|"start" where a new subscription begins

local check_patterns = check.list(check.pattern)
local check_options = check.options({
  tenant = check.name,
  retry = retry.check,
  ordered = check.boolean,
  lanes = check.integer(1, 256),
  timeout_ms = check.duration(1),
  from = check.one_of("pending", "start"),
})

--- Stores the subscription, and serves it with `handler` whenever this box delivers.
---@param name string
---@param patterns string|string[]
---@param handler fun(event: outbox.Event): any, any
---@param options? outbox.SubscribeOptions
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:subscribe(name, patterns, handler, options)
  check.name(name, "subscribe: name")
  check.callable(handler, "subscribe: handler")
  local given = check_options(options, "subscribe: options")
  local definition = {
    patterns = check_patterns(patterns, "subscribe: patterns"),
    tenant = given.tenant,
    retry = self:_retry_policy(given.retry),
    ordered = given.ordered ~= false,
    lanes = given.lanes or 1,
    timeout_ms = given.timeout_ms or 300000,
  }
  local stored, message, code = self:_define(name, function()
    return definition
  end, given.from)
  if not stored then
    return nil, message, code
  end
  return self:_offer(name, "handler", handler)
end

--- Removes a subscription or a webhook.
---@param name string
---@return integer? discarded how many deliveries were pending or dead
---@return string? message
---@return outbox.Code? code
function Box:unsubscribe(name)
  local discarded, message, code = self._core:unsubscribe(check.name(name, "unsubscribe: name"))
  if discarded then
    self:_offer(name, "none")
  end
  return discarded, message, code
end

--- Its events go on collecting, and none is delivered until it is resumed.
---@param name string
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:pause(name)
  return self._core:set_paused(check.name(name, "pause: name"), true)
end

---@param name string
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:resume(name)
  return self._core:set_paused(check.name(name, "resume: name"), false)
end
