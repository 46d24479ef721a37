--- Looking at stored events.
local Event = require("outbox.event")
local check = require("outbox.check")
local filter = require("outbox.filter")
local read_dossier = require("outbox.dossier")

---@class outbox.Box
local Box = require("outbox.box")

local FAILURES_A_PAGE = 1024

--- The event with its status and deliveries, or just nil if there is none. One that is still in
--- this box's buffer or in the intake table is stored first.
---@param id string
---@return outbox.StoredEvent? event
---@return string? message
---@return outbox.Code? code
function Box:get(id)
  local wanted = { id = filter.check_id(id, "get: id") }
  local found, message, code = self._core:search(wanted, {})
  if found and not found.events[1] then
    local stored
    stored, message, code = self:flush()
    if stored then
      stored, message, code = self:_returning(self._core:take_in())
    end
    if not stored then
      return nil, message, code
    end
    found, message, code = self._core:search(wanted, {})
  end
  if not found then
    return nil, message, code
  end
  return read_dossier(found)[1]
end

---@alias outbox.ListStatus
---| "pending"
---| "delivered"
---| "failed"
---| "retrying" a delivery has failed, and will be tried again
---| "dead" a delivery has given up, though others may be pending

---@class outbox.ListOptions: outbox.Filter
---@field status? outbox.ListStatus with `subscription`, that of its own delivery
---@field order? "newest"|"oldest"
---@field limit? integer 50 by default
---@field scan? integer look at no more events than this
---@field cursor? integer from an earlier page

---@class outbox.Page
---@field events outbox.StoredEvent[]
---@field cursor integer where the next page goes on
---@field more boolean false once the end is reached

local check_list_options = filter.checker({
  status = check.one_of(table.unpack(filter.STATUSES)),
  order = check.one_of("newest", "oldest"),
  limit = check.integer(1),
  scan = check.integer(1),
  cursor = check.integer(0),
})

--- A page of stored events, the newest first. It may be short though there are more.
---@param options? outbox.ListOptions
---@return outbox.Page? page
---@return string? message
---@return outbox.Code? code
function Box:list(options)
  local given = check_list_options(options, "list: options")
  local ascending = given.order == "oldest"
  local found, message, code = self._core:search(given, {
    ascending = ascending,
    limit = given.limit or 50,
    scan = given.scan,
    cursor = given.cursor,
  })
  if not found then
    return nil, message, code
  end
  local events = read_dossier(found)
  if not ascending then
    table.sort(events, function(a, b)
      return a.position > b.position
    end)
  end
  return { events = events, cursor = found.cursor, more = not found.done }
end

---@class outbox.DeadLetter: outbox.StoredEvent
---@field subscription string the one that gave up; `attempts` and `last_error` are its own
---@field failed_at integer
---@field history outbox.Attempt[]

---@param event outbox.StoredEvent
---@param delivery outbox.Delivery
---@return outbox.DeadLetter
local function dead_letter(event, delivery)
  local letter = setmetatable({}, Event)
  for key, value in pairs(event) do
    letter[key] = value
  end
  local last = delivery.history[#delivery.history]
  letter.subscription, letter.history = delivery.subscription, delivery.history
  letter.attempts, letter.last_error = delivery.attempts, delivery.last_error
  letter.failed_at = last and last.failed_at
  return letter
end

local check_filter = filter.checker()

--- Iterates over dead letters, the oldest event first: one for each subscription that gave up.
--- It raises if the store fails, since a loop could not tell that from the end.
---@param which? outbox.Filter
---@return fun(): outbox.DeadLetter?
function Box:failures(which)
  local wanted = check_filter(which, "failures: filter")
  local paging = { dead_letters = true, limit = FAILURES_A_PAGE, cursor = 0 }
  local letters, taken, done = {}, 0, false
  return function()
    while taken == #letters and not done do
      local found, message = self._core:search(wanted, paging)
      if not found then
        error(message, 2)
      end
      letters, taken, done, paging.cursor = {}, 0, found.done, found.cursor
      for _, event in ipairs(read_dossier(found)) do
        for _, delivery in ipairs(event.deliveries) do
          local name = delivery.subscription
          if delivery.status == "failed" and (wanted.subscription or name) == name then
            letters[#letters + 1] = dead_letter(event, delivery)
          end
        end
      end
    end
    if taken < #letters then
      taken = taken + 1
      return letters[taken]
    end
  end
end
