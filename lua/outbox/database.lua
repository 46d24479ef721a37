--- A host's connection, attached to a box: its transactions, and the events that go into them.
local check = require("outbox.check")
local protect = require("outbox.protect")
local steady_ms = require("outbox.core").steady_ms
local transaction = require("outbox.transaction")

---@alias outbox.Row any[]

--- How to run SQL on a connection.
---@class outbox.Adapter
---@field execute fun(sql: string, ...: string): outbox.Row|any, string? the first row, if any
---@field binds? boolean `execute` takes values for `?`
---@field takes_scripts? boolean `execute` takes several statements
---@field begins_implicitly? boolean unless told otherwise, it is always in a transaction

---@alias outbox.Insert fun(id: string, tenant: string, type: string, aggregate_type: string,
--- aggregate_id: string, json: string, created_at: integer, delay_ms: integer): any, string?

--- The intake table, as one connection reaches it.
---@class outbox.Intake
---@field insert outbox.Insert
---@field insert_if_open outbox.Insert it fails without a message if the transaction has ended
---@field trim? fun(most: integer): integer?, string? where the host must delete what was taken in

--- What differs between kinds of SQL. A failure is nil and a message.
---@class outbox.Dialect
---@field attach fun(box: outbox.Box, adapter: outbox.Adapter, about: outbox.About,
--- is_open: boolean): outbox.Intake?, string?, outbox.Code?
---@field is_open fun(adapter: outbox.Adapter): boolean?, string? whether a transaction is
---@field begin fun(adapter: outbox.Adapter): any, string? false if one is open already
---@field commit fun(adapter: outbox.Adapter): any, string?
---@field begin_locks? boolean so it is worth a try even inside a transaction
---@field resume? fun(adapter: outbox.Adapter) begins the transaction that the driver counts on

---@class outbox.Database
---@field _box outbox.Box
---@field _adapter outbox.Adapter
---@field _dialect outbox.Dialect
---@field _intake outbox.Intake
---@field _always_open boolean the driver keeps a transaction open, which `transaction` ends
---@field _level? outbox.Level the innermost
---@field _untrimmed integer events since the last trim
---@field _trim_at integer
local Database = { __name = "outbox.Database" }
Database.__index = Database

--- One call of `transaction`. Closing it rolls back, unless it has committed.
---@class outbox.Level: outbox.OpenTransaction
---@field db outbox.Database
---@field outer? outbox.Level
---@field depth integer
---@field savepoint? string if it began inside a transaction
---@field is_whole boolean its end is the transaction's
---@field committed? boolean
local Level = {}
Level.__index = Level

local TRIM_EVENTS, TRIM_MS, TRIM_ROWS = 256, 1000, 4096

---@param message any
---@return nil
---@return string message
---@return outbox.Code code
local function failure(message)
  message = tostring(message)
  return nil, message, message:find("database is locked", 1, true) and "busy" or "io"
end

---@return any ok
---@return string? message
function Level:commit()
  local db = self.db
  local ok, message
  if self.savepoint then
    ok, message = db._adapter.execute("RELEASE SAVEPOINT " .. self.savepoint)
    if ok and self.is_whole then
      ok, message = db._adapter.execute("COMMIT")
    end
  else
    ok, message = db._dialect.commit(db._adapter)
  end
  self.committed = ok
  return ok, message
end

--- If the savepoint is gone, so is its transaction, and all that is pending now came after it.
function Level:roll_back()
  local execute = self.db._adapter.execute
  if not self.is_whole and execute("ROLLBACK TO SAVEPOINT " .. self.savepoint) then
    execute("RELEASE SAVEPOINT " .. self.savepoint)
  else
    execute("ROLLBACK")
  end
end

--- A connection that is lost has rolled back by itself, and must not hide the first error.
function Level:__close()
  local db = self.db
  db._level = self.outer
  if not self.committed then
    pcall(self.roll_back, self)
  end
  if self.savepoint and self.is_whole and db._dialect.resume then
    pcall(db._dialect.resume, db._adapter)
  end
end

---@param db outbox.Database
---@return outbox.Level? level
---@return string? message
local function begin(db)
  local outer = db._level
  local level = { db = db, outer = outer, thread = coroutine.running(), is_whole = not outer }
  level.depth = outer and outer.depth + 1 or 1
  local begun, message = false, nil
  if not outer and (db._dialect.begin_locks or not db._always_open) then
    begun, message = db._dialect.begin(db._adapter)
  end
  if begun == false then
    level.savepoint = "svelty_outbox_" .. level.depth
    level.is_whole = not outer and db._always_open
    begun, message = db._adapter.execute("SAVEPOINT " .. level.savepoint)
  end
  if not begun then
    return nil, message
  end
  db._level = setmetatable(level, Level)
  return level
end

--- Trims now and then, inside the host's own write. After a failure the rows wait for the next.
---@param db outbox.Database
local function trim_if_due(db)
  local trim = db._intake.trim
  if trim and (db._untrimmed >= TRIM_EVENTS or steady_ms() >= db._trim_at) then
    db._untrimmed, db._trim_at = 0, steady_ms() + TRIM_MS
    return db._box._closed or trim(TRIM_ROWS)
  end
end

--- Returns `results`, or those of a failure to commit.
---@param level outbox.Level
---@param fn function
---@param ... any
---@return table results
local function run(level, fn, ...)
  local _ <close> = level
  local results = table.pack(fn(...))
  if transaction.has_failed(results[1], results[2]) then
    return results
  end
  trim_if_due(level.db)
  local committed, message = level:commit()
  if not committed then
    return table.pack(failure(message))
  elseif results[1] == nil then
    results[1], results.n = true, 1
  end
  return results
end

--- Calls `fn` in a transaction, or in a savepoint if one is open, and returns what it returns, or
--- true. It rolls back if `fn` raises, or returns false or nil and a message.
---@param fn function
---@param ... any for `fn`
---@return any ...
function Database:transaction(fn, ...)
  check.callable(fn, "transaction: fn")
  if not transaction.may_nest(self._level) then
    return nil, transaction.FOREIGN, "busy"
  end
  local level, message = begin(self)
  if not level then
    return failure(message)
  end
  local results = protect(run, level, fn, ...)
  if level.committed and level.afterwards then
    for _, action in ipairs(level.afterwards) do
      self:after_commit(action)
    end
  end
  return table.unpack(results, 1, results.n)
end

--- Calls `fn` when the outermost `transaction` has committed, or at once outside of any.
---@param fn function
function Database:after_commit(fn)
  transaction.after_commit(self._box, self._level, fn)
end

--- Whether a statement would wait for a commit, whoever began the transaction.
---@return boolean
function Database:in_transaction()
  return self._level ~= nil or self._always_open or self._dialect.is_open(self._adapter) ~= false
end

--- Deletes the rows of the intake table that are safely in the store. Emits and transactions do so
--- by themselves: this is for a host that emits only by triggers or plain SQL.
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Database:trim()
  local trim = self._intake.trim
  if not trim then
    return 0
  end
  self._trim_at = steady_ms() + TRIM_MS
  return self:transaction(function()
    local count, message = trim(math.maxinteger // 2)
    if not count then
      return failure(message)
    end
    return count
  end)
end

--- Where the transaction has ended unnoticed, the event would commit alone.
---@type fun(self: outbox.Database, ...): any, string?
function Database:_insert(...)
  self._untrimmed = self._untrimmed + 1
  if not self._level then
    trim_if_due(self)
    return self._intake.insert(...)
  elseif transaction.is_foreign(self._level) then
    return nil, transaction.FOREIGN
  end
  local inserted, message = self._intake.insert_if_open(...)
  return inserted, message or "it has ended already, after a statement that failed or committed"
end

---@param box outbox.Box
---@param adapter outbox.Adapter
---@param about outbox.About
---@return outbox.Database? db
---@return string? message
---@return outbox.Code? code
return function(box, adapter, about)
  ---@type outbox.Dialect
  local dialect = require("outbox.drivers." .. about.store)
  local is_open = dialect.is_open(adapter) or false
  local intake, message, code = dialect.attach(box, adapter, about, is_open)
  if not intake then
    return nil, message, code
  end
  local db = setmetatable({
    _box = box,
    _adapter = adapter,
    _dialect = dialect,
    _intake = intake,
    _always_open = is_open and adapter.begins_implicitly or false,
    _untrimmed = 0,
    _trim_at = 0,
  }, Database)
  return db
end
