--- For the specs of programs that use an outbox. A check that fails raises, in any framework.
local Box = require("outbox.box")
local check = require("outbox.check")
local outbox = require("outbox")

local testing = {}

local PAGE = 1000
local MOST_ROUNDS = 10000
local MOST_SHOWN = 10

--- A box whose files go when it is closed or collected.
---@param options? outbox.Options
---@return outbox.Box
function testing.box(options)
  local given = { sync = "normal" }
  for name, value in pairs(options == nil and {} or check.table(options, "box: options")) do
    given[name] = value
  end
  local path = os.tmpname()
  local opened, box, message = pcall(outbox.open, path, given)
  if not (opened and box) then
    os.remove(path)
    error(message or box, 2)
  end
  ---@param self outbox.Box
  rawset(box, "close", function(self)
    local was_open, results = not self._closed, table.pack(Box.close(self))
    for _, suffix in ipairs(was_open and { "-wal", "-shm", "-spool", "" } or {}) do
      os.remove(path .. suffix)
    end
    return table.unpack(results, 1, results.n)
  end)
  return box
end

local check_ms = check.duration(0)

--- Moves this box's clock forward, so that retries and delayed events fall due.
---@param box outbox.Box
---@param ms integer
function testing.advance(box, ms)
  box._core:move_clock(check_ms(ms, "advance: ms"))
  box._core:reconsider()
end

--- Makes every delivery that is due, and those that their handlers cause.
---@param box outbox.Box
---@return outbox.BatchResult totals
function testing.drain(box)
  local totals = { processed = 0, delivered = 0, failed = 0 }
  for _ = 1, MOST_ROUNDS do
    local result = assert(box:process_batch(100 * PAGE))
    if result.processed == 0 then
      return totals
    end
    for name, count in pairs(result) do
      totals[name] = totals[name] + count
    end
  end
  error("drain: the handlers go on emitting events for each other", 2)
end

--- Every event so far that passes the filter, the oldest first, however it was emitted.
---@param box outbox.Box
---@param filter? outbox.ListOptions
---@return outbox.StoredEvent[]
function testing.emitted(box, filter)
  assert(box:flush())
  assert(box._core:take_in())
  local events, options = {}, { order = "oldest", limit = PAGE }
  for name, value in pairs(filter == nil and {} or check.table(filter, "emitted: filter")) do
    options[name] = value
  end
  repeat
    local page = assert(box:list(options))
    table.move(page.events, 1, #page.events, #events + 1, events)
    options.cursor = page.cursor
  until not page.more
  return events
end

--- An object may have more fields than are expected, but a list no more items.
---@param actual any
---@param expected any
---@return boolean
local function includes(actual, expected)
  if type(actual) ~= "table" or type(expected) ~= "table" then
    return actual == expected
  end
  for key, value in pairs(expected) do
    if not includes(actual[key], value) then
      return false
    end
  end
  return #actual == #expected
end

---@class outbox.Expectation: outbox.ListOptions
---@field payload? any the fields that it must have

---@param box outbox.Box
---@param expected string|outbox.Expectation a string is a type or a pattern
---@return outbox.StoredEvent[]
local function matching(box, expected)
  local wanted = type(expected) == "string" and { type = expected } or expected
  local filter, found = {}, {}
  for name, value in pairs(check.table(wanted, "the expected event")) do
    filter[name] = name ~= "payload" and value or nil
  end
  for _, event in ipairs(testing.emitted(box, filter)) do
    if wanted.payload == nil or includes(event.payload, wanted.payload) then
      found[#found + 1] = event
    end
  end
  return found
end

---@param box outbox.Box
---@return string
local function summary(box)
  local events = testing.emitted(box)
  local lines = { ("%d emitted in all"):format(#events) }
  for index = math.max(#events - MOST_SHOWN + 1, 1), #events do
    local event = events[index]
    local subject = ("%s %s/%s"):format(event.type, event.aggregate_type, event.aggregate_id)
    lines[#lines + 1] = ("  %s %s"):format(subject, event.json:sub(1, 200))
  end
  return table.concat(lines, "\n")
end

---@param box outbox.Box
---@param expected string|outbox.Expectation
---@param count integer
---@return outbox.StoredEvent?
local function expect(box, expected, count)
  local found = matching(box, expected)
  if #found ~= count then
    local message = "expected %d of %s, but found %d; %s"
    error(message:format(count, outbox.encode(expected), #found, summary(box)), 3)
  end
  return found[1]
end

local check_count = check.integer(0)

--- Raises unless exactly `count` such events were emitted. Returns the first.
---@param box outbox.Box
---@param expected string|outbox.Expectation
---@param count? integer 1 by default
---@return outbox.StoredEvent?
function testing.assert_emitted(box, expected, count)
  return (expect(box, expected, check_count(count or 1, "assert_emitted: count")))
end

--- Raises if such an event was emitted; without `expected`, if any was.
---@param box outbox.Box
---@param expected? string|outbox.Expectation
function testing.assert_not_emitted(box, expected)
  expect(box, expected or {}, 0)
end

local PROBE = "outbox:check"

---@param box outbox.Box
---@param db? outbox.Database
---@return string id
local function emit_probe(box, db)
  return (assert(box:emit(PROBE, "check", 1, { check = true }, nil, { transaction = db })))
end

---@param box outbox.Box
---@param id string
---@return outbox.StoredEvent?
local function stored(box, id)
  local event, message = box:get(id)
  assert(not message, message)
  return event
end

--- Checks that an event is stored under the id that `emit` returned. With `db`, it is emitted in a
--- transaction.
---@param box outbox.Box
---@param db? outbox.Database
---@return outbox.StoredEvent
function testing.check_emit(box, db)
  local id = db and assert(db:transaction(emit_probe, box, db)) or emit_probe(box)
  return stored(box, id) or error("check_emit: the event was not stored", 2)
end

--- Checks that `process_batch` takes a new event to a handler, once. Whatever else is due is
--- delivered as well.
---@param box outbox.Box
---@return outbox.BatchResult totals
function testing.check_process_batch(box)
  local calls, id = 0, nil
  assert(box:subscribe(PROBE, PROBE, function(event)
    calls = calls + (event.id == id and 1 or 0)
  end))
  local _ <close> = setmetatable({}, {
    __close = function()
      box:unsubscribe(PROBE)
    end,
  })
  id = emit_probe(box)
  local totals = testing.drain(box)
  if calls ~= 1 then
    error(("check_process_batch: the event was delivered %d times"):format(calls), 2)
  end
  return totals
end

--- Checks that a rollback on the host's connection takes its event with it, and a commit does not.
---@param box outbox.Box
---@param db outbox.Database
---@return true
function testing.check_rollback(box, db)
  local id
  local _, message = db:transaction(function()
    id = emit_probe(box, db)
    return false
  end)
  if stored(box, assert(id, message)) then
    error("check_rollback: the event outlived its transaction", 2)
  end
  testing.check_emit(box, db)
  return true
end

return testing
