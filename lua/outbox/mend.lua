--- Changing many deliveries at once, in short transactions that hold nobody up.
local check = require("outbox.check")
local filter = require("outbox.filter")
local instant = require("outbox.instant")

---@class outbox.Box
local Box = require("outbox.box")

---@class outbox.BulkOptions
---@field dry_run? boolean only count
---@field progress? fun(count: integer): boolean? called between transactions; false stops the work

local check_filter = filter.checker()
local check_options = check.options({ dry_run = check.boolean, progress = check.callable })

--- What was done before a failure stays done, and the same call does the rest.
---@param box outbox.Box
---@param job "retry"|"discard"|"replay"|"cleanup"
---@param which outbox.Filter
---@param options? outbox.BulkOptions
---@return integer? count
---@return string? message
---@return outbox.Code? code
local function work_through(box, job, which, options)
  local given = check_options(options, job .. ": options")
  local progress = { dry_run = given.dry_run }
  repeat
    local stepped, message, code = box._core:step(job, which, progress)
    if not stepped then
      return nil, message, code
    end
  until progress.done or (given.progress and given.progress(progress.count) == false)
  return progress.count
end

--- nil is refused, since a mistyped variable must not stand for every dead letter.
---@param which string|outbox.Filter
---@param call string
---@return outbox.Filter
local function id_or_filter(which, call)
  if type(which) == "string" then
    return { id = filter.check_id(which, call .. ": id") }
  elseif type(which) ~= "table" then
    check.refuse(call .. ": the argument", "an id or a filter ({} for all)", which)
  end
  return check_filter(which, call .. ": filter")
end

--- Gives dead letters a fresh set of attempts.
---@param which string|outbox.Filter
---@param options? outbox.BulkOptions
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Box:retry(which, options)
  return work_through(self, "retry", id_or_filter(which, "retry"), options)
end

--- Gives dead letters up for good. Their events then count as delivered.
---@param which string|outbox.Filter
---@param options? outbox.BulkOptions
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Box:discard(which, options)
  return work_through(self, "discard", id_or_filter(which, "discard"), options)
end

--- Sends retained events to a subscription again, but for those that it still has pending.
---@param name string
---@param which? outbox.Filter
---@param options? outbox.BulkOptions
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Box:replay(name, which, options)
  local wanted = check_filter(which, "replay: filter")
  if check.name(name, "replay: name") ~= (wanted.subscription or name) then
    check.refuse("replay: filter.subscription", "the one that is replayed", wanted.subscription)
  end
  wanted.subscription = name
  return work_through(self, "replay", wanted, options)
end

--- Deletes the events that were delivered before that instant; never pending or failed ones.
---@param older_than outbox.Instant
---@param options? outbox.BulkOptions
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Box:cleanup(older_than, options)
  local before = instant.check(older_than, "cleanup: older_than")
  return work_through(self, "cleanup", { before = before }, options)
end
