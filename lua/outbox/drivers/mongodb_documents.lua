--- Reading and writing a host's own documents through the box, since Lua has no packaged driver.
local check = require("outbox.check")
local core = require("outbox.core")

---@class outbox.MongoDocuments
---@field _ask fun(self: self, request: string, ...: string): string?, string?, outbox.Code?
local Documents = {}
Documents.__index = Documents

---@param document any
---@param name string
---@return string json
local function encode(document, name)
  -- A filter whose only value was nil would match any document.
  if next(check.table(document, name)) == nil then
    error(name .. " must not be empty", 0)
  end
  return core.encode(document, name)
end

--- A command's name must come first, which a Lua table cannot say.
---@param template string
---@param collection string
---@param ... string
---@return string json
local function command(template, collection, ...)
  return template:format(core.encode(check.name(collection, "collection")), ...)
end

---@param db outbox.MongoDocuments
---@param json string
---@return integer? count
---@return string? message
---@return outbox.Code? code
local function write(db, json)
  local count, message, code = db:_ask("write", json)
  if not count then
    return nil, message, code
  end
  return math.tointeger(tonumber(count))
end

--- Documents are JSON values, read as Extended JSON.
---@param collection string
---@param document table
---@return integer? count 1
---@return string? message
---@return outbox.Code? code "conflict" for a duplicate key
function Documents:insert_one(collection, document)
  local template = '{"insert":%s,"documents":[%s]}'
  return write(self, command(template, collection, encode(document, "document")))
end

---@param collection string
---@param filter table
---@param update table of operators, such as `$set`
---@return integer? matched 0 or 1
---@return string? message
---@return outbox.Code? code
function Documents:update_one(collection, filter, update)
  for key in pairs(check.table(update, "update")) do
    if tostring(key):sub(1, 1) ~= "$" then
      check.refuse("each key of update", "an operator such as $set", key)
    end
  end
  local template = '{"update":%s,"updates":[{"q":%s,"u":%s}]}'
  local json = command(template, collection, encode(filter, "filter"), encode(update, "update"))
  return write(self, json)
end

---@param collection string
---@param filter table
---@return integer? deleted 0 or 1
---@return string? message
---@return outbox.Code? code
function Documents:delete_one(collection, filter)
  local template = '{"delete":%s,"deletes":[{"q":%s,"limit":1}]}'
  return write(self, command(template, collection, encode(filter, "filter")))
end

---@param collection string
---@param filter table
---@return table? document nil, without a message, if none matches
---@return string? message
---@return outbox.Code? code
function Documents:find_one(collection, filter)
  local template = '{"find":%s,"filter":%s,"limit":1,"singleBatch":true}'
  local found, message, code =
    self:_ask("find", command(template, collection, encode(filter, "filter")))
  if not found then
    return nil, message, code
  end
  return core.decode(found)[1]
end

return Documents
