--- Webhooks: subscriptions that are delivered as signed HTTP requests.
local check = require("outbox.check")
local core = require("outbox.core")
local retry = require("outbox.retry")
local signature = require("outbox.signature")

---@class outbox.Box
local Box = require("outbox.box")

---@class outbox.WebhookOptions
---@field url string
---@field events? string|table patterns, and event types with the names to send: all by default
---@field secret? string|string[] by default those that are stored, or else a new one
---@field tenant? string
---@field headers? table<string, string>
---@field format? outbox.WebhookFormat
---@field map? fun(event: outbox.Event): any, any returns the data to send, or nil to send nothing
---@field retry? outbox.RetryPolicy|outbox.RetryPreset
---@field timeout_ms? integer for a whole request: 15000
---@field ordered? boolean
---@field concurrency? integer requests at once: 32
---@field from? "pending"|"start" where a new webhook begins

local LONGEST_URL = 8192

local check_patterns = check.list(check.pattern)

---@type outbox.Check
local function check_events(value, name)
  if type(value) ~= "table" or next(value) == nil then
    return { patterns = check_patterns(value, name) }
  end
  local events = { patterns = {} }
  for key, given in pairs(value) do
    local field, pattern = ("%s[%s]"):format(name, check.show(key)), given
    if math.type(key) ~= "integer" then
      if check.name(key, name .. "'s key"):find("*", 1, true) then
        error(field .. " names a pattern, and only an event type can be given a name", 0)
      end
      events.names = events.names or {}
      events.names[key], pattern = check.name(given, field), key
    end
    table.insert(events.patterns, check.pattern(pattern, field))
  end
  return events
end

--- Text that JSON can hold. A refusal does not show it.
---@type outbox.Check
local function check_private(value, name)
  return utf8.len(check.text(value, name)) and value or error(name .. " must be UTF-8", 0)
end

---@type outbox.Check
local function check_url(value, name)
  if #check.string(value, name) > LONGEST_URL then
    error(("%s must not be longer than %d bytes"):format(name, LONGEST_URL), 0)
  end
  return check_private(value, name)
end

---@type outbox.Check
local function check_headers(value, name)
  local headers = {}
  for key, given in pairs(check.table(value, name)) do
    headers[check_private(key, name .. "'s key")] = check_private(given, name .. "'s value")
  end
  return next(headers) and headers
end

local check_options = check.options({
  url = check_url,
  events = check_events,
  secret = check.list(signature.check_secret),
  tenant = check.name,
  headers = check_headers,
  format = signature.check_format,
  map = check.callable,
  retry = retry.check,
  timeout_ms = check.duration(1),
  ordered = check.boolean,
  concurrency = check.integer(1, 1024),
  from = check.one_of("pending", "start"),
})

--- The core, which will send it, judges the URL, the headers and the secrets.
---@param definition outbox.Definition
---@param options_name string
---@return outbox.Definition
local function checked(definition, options_name)
  local endpoint, problem = core.read_endpoint(core.encode(definition))
  return endpoint and definition or error(("%s.%s"):format(options_name, problem), 0)
end

--- Stores a webhook, which any worker then serves. With a `map`, only those that have it do.
---@param name string
---@param options outbox.WebhookOptions
---@return string? secret the one in use, or the first of them
---@return string? message
---@return outbox.Code? code
function Box:webhook(name, options)
  check.name(name, "webhook: name")
  local given = check_options(options, "webhook: options")
  check.string(given.url, "webhook: options.url")
  local events = given.events or { patterns = { "*" } }
  local stored, message, code = self:_define(name, function(current)
    local kept = current and current.webhook and current.webhook.secrets
    return checked({
      patterns = events.patterns,
      tenant = given.tenant,
      retry = self:_retry_policy(given.retry),
      ordered = given.ordered ~= false,
      timeout_ms = given.timeout_ms or 15000,
      concurrency = given.concurrency or 32,
      webhook = {
        url = given.url,
        format = given.format or "standard",
        secrets = given.secret or kept or { assert(core.new_secret()) },
        headers = given.headers,
        names = events.names,
        mapped = given.map and true,
      },
    }, "webhook: options")
  end, given.from)
  if not stored then
    return nil, message, code
  end
  local offered
  offered, message, code = self:_offer(name, given.map and "map" or "none", given.map)
  if not offered then
    return nil, message, code
  end
  return stored.webhook.secrets[1]
end

---@param name string
---@return nil, string, outbox.Code
local function no_such_webhook(name)
  return nil, ("there is no webhook named %s"):format(name), "not_found"
end

local check_rotate_options = check.options({
  secret = signature.check_secret,
  keep_old = check.boolean,
  drop_old = check.boolean,
})

---@class outbox.RotateOptions
---@field secret? string by default one is generated
---@field keep_old? boolean false replaces the old secrets at once
---@field drop_old? boolean ends a rotation: makes no new secret, and keeps only the newest

--- Puts a new secret first. The old ones sign too, until they are dropped.
---@param name string
---@param options? outbox.RotateOptions
---@return string? secret the newest
---@return string? message
---@return outbox.Code? code
function Box:rotate_secret(name, options)
  check.name(name, "rotate_secret: name")
  local given = check_rotate_options(options, "rotate_secret: options")
  local stored, message, code = self:_define(name, function(current)
    if not (current and current.webhook) then
      return no_such_webhook(name)
    end
    local old = current.webhook.secrets
    local secrets = { given.secret or given.drop_old and old[1] or assert(core.new_secret()) }
    for _, secret in ipairs(given.keep_old ~= false and not given.drop_old and old or {}) do
      secrets[#secrets + 1] = secret ~= secrets[1] and secret or nil
    end
    current.webhook.secrets = secrets
    return checked(current, "rotate_secret: options")
  end)
  if not stored then
    return nil, message, code
  end
  return stored.webhook.secrets[1]
end

--- A webhook, without anything confidential.
---@class outbox.Webhook
---@field name string
---@field url string with *** for credentials and for the query's values
---@field events string[] patterns
---@field names? table<string, string> what event types are sent as
---@field tenant? string
---@field format outbox.WebhookFormat
---@field headers string[] only their names
---@field secrets integer how many it signs with
---@field mapped boolean
---@field ordered boolean
---@field concurrency integer
---@field timeout_ms integer
---@field retry? outbox.RetryPolicy
---@field paused boolean
---@field created_at integer

---@param row table
---@param definition outbox.Definition
---@return outbox.Webhook
local function describe(row, definition)
  local webhook, headers = assert(definition.webhook), setmetatable({}, core.array_metatable)
  for header in pairs(webhook.headers or {}) do
    headers[#headers + 1] = header
  end
  table.sort(headers)
  local endpoint = core.read_endpoint(row.definition)
  return {
    name = row.name,
    url = endpoint and endpoint.url or "***",
    events = definition.patterns,
    names = webhook.names,
    tenant = definition.tenant,
    format = webhook.format,
    headers = headers,
    secrets = #webhook.secrets,
    mapped = webhook.mapped == true,
    ordered = definition.ordered,
    concurrency = definition.concurrency,
    timeout_ms = definition.timeout_ms,
    retry = definition.retry,
    paused = row.paused ~= 0,
    created_at = row.created_at,
  }
end

---@return outbox.Webhook[]? webhooks by name
---@return string? message
---@return outbox.Code? code
function Box:webhooks()
  local census, message, code = self._core:census(nil, true)
  if not census then
    return nil, message, code
  end
  local webhooks = setmetatable({}, core.array_metatable)
  for _, row in ipairs(census.subscriptions) do
    local definition = core.decode(row.definition)
    webhooks[#webhooks + 1] = definition.webhook and describe(row, definition)
  end
  table.sort(webhooks, function(a, b)
    return a.name < b.name
  end)
  return webhooks
end

---@param box outbox.Box
---@param name string
---@return string? definition JSON
---@return string? message
---@return outbox.Code? code
local function find_webhook(box, name)
  local row, message, code = box._core:subscription(name)
  if row and core.decode(row.definition).webhook then
    return row.definition
  elseif row or code == "not_found" then
    return no_such_webhook(name)
  end
  return nil, message, code
end

---@class outbox.WebhookTest
---@field ok boolean the receiver answered with 2xx
---@field id string
---@field status? integer
---@field duration_ms integer
---@field reply string its start
---@field error? string
---@field blocked boolean this box could not send it

--- Sends one signed event of the type `outbox.test` now, and waits for it. Nothing is stored.
---@param name string
---@return outbox.WebhookTest? result
---@return string? message
---@return outbox.Code? code
function Box:test_webhook(name)
  local definition, message, code = find_webhook(self, check.name(name, "test_webhook: name"))
  if not definition then
    return nil, message, code
  end
  return self._core:send_test(name, definition, core.decode(definition).tenant or "default")
end

---@class outbox.WebhookCheck
---@field ok boolean this box may connect to it
---@field host string
---@field addresses { address: string, blocked?: string }[] `blocked` is the kind of address
---@field blocked boolean all its addresses are
---@field problem? string

--- Resolves the webhook's host, and asks this box's guard about each address. It connects to none.
---@param name string
---@return outbox.WebhookCheck? result
---@return string? message
---@return outbox.Code? code
function Box:check_webhook(name)
  local definition, message, code = find_webhook(self, check.name(name, "check_webhook: name"))
  local endpoint
  if definition then
    endpoint, message, code = core.read_endpoint(definition)
  end
  if not endpoint then
    return nil, message, code
  end
  local found, problem = core.resolve(endpoint.host)
  local addresses, ok = setmetatable({}, core.array_metatable), false
  for index, address in ipairs(found or {}) do
    addresses[index] = { address = address, blocked = self._core:refusal(address) }
    ok = ok or not addresses[index].blocked
  end
  local blocked = not ok and addresses[1] ~= nil
  if blocked then
    problem = "%s is a %s address, which is blocked unless it is in allow_networks"
    problem = problem:format(addresses[1].address, addresses[1].blocked)
  end
  return {
    ok = ok,
    host = endpoint.host,
    addresses = addresses,
    blocked = blocked,
    problem = problem,
  }
end
