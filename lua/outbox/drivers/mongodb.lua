--- A host's transactions on MongoDB: through its own driver, or through the box's connection.
local Documents = require("outbox.drivers.mongodb_documents")
local check = require("outbox.check")
local core = require("outbox.core")
local transaction = require("outbox.transaction")

local mongodb = {}

local INTAKE = "svelty_outbox_intake"

--- How to reach the host's session. A function fails by raising, or by returning false or nil and a
--- message.
---@class outbox.MongoAdapter
---@field database string the name of the one that `insert` writes to
---@field insert fun(collection: string, document: table): any, string?
---@field begin? function these three are for `db:transaction`
---@field commit? function
---@field rollback? function

---@class outbox.MongoDatabase: outbox.MongoDocuments
---@field _box outbox.Box
---@field _adapter? outbox.MongoAdapter
---@field _open? outbox.MongoTransaction
local Database = setmetatable({ __name = "outbox.MongoDatabase" }, Documents)
Database.__index = Database

--- Closing it rolls back, unless it has ended.
---@class outbox.MongoTransaction: outbox.OpenTransaction
---@field db outbox.MongoDatabase
---@field number any by which the store knows it
---@field writes integer
---@field afterwards function[]
---@field failure? { message: string, code: outbox.Code } after which it can only roll back
---@field ended? boolean
local Transaction = {}
Transaction.__index = Transaction

local has_failed = transaction.has_failed

---@param fn function
---@param ... any
---@return true? ok
---@return string? message
---@return outbox.Code? code
local function call_adapter(fn, ...)
  local result, message = fn(...)
  if has_failed(result, message) then
    return nil, tostring(message or "the adapter returned false"), "io"
  end
  return true
end

---@param db outbox.MongoDatabase
---@param request "begin"|"commit"|"rollback"
---@param number any
---@return any answer
---@return string? message
---@return outbox.Code? code
local function control(db, request, number)
  if db._adapter then
    return call_adapter(check.callable(db._adapter[request], "transaction: adapter." .. request))
  end
  return db._box._core:serve_host(request, number)
end

--- The server ends a transaction at its first failure, so every later call reports that one.
---@param request string
---@param ... string
---@return string? answer
---@return string? message
---@return outbox.Code? code
function Database:_ask(request, ...)
  local open = self._open
  if self._adapter then
    error("with an adapter, the host's documents go through the host's own driver", 0)
  elseif transaction.is_foreign(open) then
    return nil, transaction.FOREIGN, "busy"
  elseif open and open.failure then
    return nil, open.failure.message, open.failure.code
  end
  local number = open and open.number or "0"
  local answer, message, code = self._box._core:serve_host(request, number, ...)
  if open and not answer then
    open.failure = { message = assert(message), code = assert(code) }
  elseif open and request ~= "find" and answer ~= "0" then
    open.writes = open.writes + 1
  end
  return answer, message, code
end

--- A connection that is lost has rolled back by itself, and must not hide the first error.
function Transaction:__close()
  self.db._open = nil
  if not self.ended then
    pcall(control, self.db, "rollback", self.number)
  end
end

--- Returns what `fn` does, or true, or the failure that stopped the commit.
---@param fn function
---@param ... any
---@return any ...
function Transaction:run(fn, ...)
  local _ <close> = self
  self.db._open = self
  local results = table.pack(fn(...))
  if has_failed(results[1], results[2]) then
    return table.unpack(results, 1, results.n)
  elseif self.failure then
    return nil, self.failure.message, self.failure.code
  end
  local committed, message, code = control(self.db, "commit", self.number)
  self.ended = committed or not self.db._adapter
  if not committed then
    -- Any other failure of a commit leaves its outcome unknown.
    self.failure = code == "busy" and { message = message, code = code } or nil
    return nil, message, code
  end
  return results[1] or true, table.unpack(results, 2, results.n)
end

--- MongoDB has no savepoints. So an inner transaction that fails, and may have written something,
--- takes the outer one with it.
---@param fn function
---@param ... any
---@return any ...
function Transaction:nest(fn, ...)
  local writes, waiting = self.writes, #self.afterwards
  local results = table.pack(pcall(fn, ...))
  if results[1] and not has_failed(results[2], results[3]) then
    return results[2] or true, table.unpack(results, 3, results.n)
  end
  self.afterwards = table.move(self.afterwards, 1, waiting, 1, {})
  if not self.failure and (self.db._adapter or self.writes > writes) then
    local message = "an inner transaction failed, and MongoDB can only roll back the whole"
    self.failure = { message = message, code = "conflict" }
  end
  if not results[1] then
    error(results[2], 0)
  end
  return table.unpack(results, 2, results.n)
end

--- MongoDB refuses a write to a document that another transaction holds, where SQL would wait. A
--- connection that was lost while idle gets one more try.
---@param tries integer
---@param waited_ms integer since the first try ended
---@return boolean
function Transaction:may_be_repeated(tries, waited_ms)
  local code = self.failure and self.failure.code
  if code == "busy" then
    return self.db._box._core:serve_host("pause", tostring(waited_ms)) == "again"
  end
  return code == "unavailable" and tries == 1
end

--- Calls `fn` in a transaction, and returns what it returns, or true. It rolls back if `fn` raises,
--- or returns false or nil and a message. Without an adapter, a conflict calls `fn` again.
---@param fn function
---@param ... any for `fn`
---@return any ...
function Database:transaction(fn, ...)
  check.callable(fn, "transaction: fn")
  if not transaction.may_nest(self._open) then
    return nil, transaction.FOREIGN, "busy"
  elseif self._open then
    return self._open:nest(fn, ...)
  end
  local first_ended
  for tries = 1, math.maxinteger do
    local number, message, code = control(self, "begin", "0")
    if not number then
      return nil, message, code
    end
    local open = setmetatable(
      { db = self, thread = coroutine.running(), number = number, writes = 0, afterwards = {} },
      Transaction
    )
    local results = table.pack(pcall(open.run, open, fn, ...))
    first_ended = first_ended or core.steady_ms()
    if not open:may_be_repeated(tries, core.steady_ms() - first_ended) then
      if not results[1] then
        error(results[2], 0)
      end
      for _, action in ipairs(results[2] and open.afterwards or {}) do
        self:after_commit(action)
      end
      return table.unpack(results, 2, results.n)
    end
  end
end

--- Calls `fn` when the outermost `transaction` has committed, or at once outside of any.
---@param fn function
function Database:after_commit(fn)
  transaction.after_commit(self._box, self._open, fn)
end

---@return boolean
function Database:in_transaction()
  return self._open ~= nil
end

---@type fun(self: outbox.MongoDatabase, ...): any, string?
function Database:_insert(id, tenant, type, aggregate_type, aggregate_id, json, at, delay_ms)
  if transaction.is_foreign(self._open) then
    return nil, transaction.FOREIGN
  elseif not self._adapter then
    at, delay_ms = tostring(at), tostring(delay_ms)
    return self:_ask("emit", id, tenant, type, aggregate_type, aggregate_id, json, at, delay_ms)
  end
  return call_adapter(self._adapter.insert, INTAKE, {
    eventId = id,
    tenantId = tenant,
    eventType = type,
    aggregateType = aggregate_type,
    aggregateId = aggregate_id,
    payload = json,
    createdAt = at,
    delayMs = delay_ms,
  })
end

local check_adapter = check.options({
  database = check.text,
  insert = check.callable,
  begin = check.callable,
  commit = check.callable,
  rollback = check.callable,
})

--- Without an adapter, the result writes through the box's own connection.
---@param box outbox.Box
---@param adapter? outbox.MongoAdapter
---@return outbox.MongoDatabase? db
---@return string? message
---@return outbox.Code? code
function mongodb.attach(box, adapter)
  if type(adapter) == "userdata" then
    return nil, "the outbox is in MongoDB: attach takes an adapter table, or nothing", "invalid"
  elseif adapter ~= nil then
    adapter = check_adapter(adapter, "attach: adapter")
    check.callable(adapter.insert, "attach: adapter.insert")
    local theirs = check.text(adapter.database, "attach: adapter.database")
    local about, message, code = box:about()
    if not about then
      return nil, message, code
    elseif theirs ~= about.database then
      message = "the adapter writes to the database %s, and the outbox is in %s"
      return nil, message:format(check.show(theirs), check.show(about.database)), "invalid"
    end
  end
  local db = setmetatable({ _box = box, _adapter = adapter }, Database)
  return db
end

--- Each coroutine has a database of its own for each box, so that its transactions nest, and
--- those of others run beside them.
---@type table<thread, table<outbox.Box, outbox.MongoDatabase>>
local databases = setmetatable({}, { __mode = "k" })

--- Calls `fn(db)` as `db:transaction` would.
---@param box outbox.Box
---@param fn fun(db: outbox.MongoDatabase): any ...
---@return any ...
function mongodb.transaction(box, fn)
  local thread = coroutine.running()
  local by_box = databases[thread] or setmetatable({}, { __mode = "k" })
  local db = by_box[box] or assert(mongodb.attach(box))
  databases[thread], by_box[box] = by_box, db
  return db:transaction(fn, db)
end

return mongodb
