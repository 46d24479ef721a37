--- Secrets and formats as options, and for receivers, whether a request is genuine.
local check = require("outbox.check")
local core = require("outbox.core")
local instant = require("outbox.instant")

local signature = {}

---@alias outbox.WebhookFormat "standard"|"sveltycms"

signature.check_format = check.one_of("standard", "sveltycms")

--- A secret that was read from a file often ends in a line break. A refusal does not show it.
---@type outbox.Check
function signature.check_secret(value, name)
  local secret = check.text(check.string(value, name):match("^(.-)[\r\n]*$"), name)
  return utf8.len(secret) and secret or error(name .. " must be UTF-8", 0)
end

--- What a request says of itself.
---@class outbox.Seal
---@field id string
---@field timestamp string
---@field signatures string

local HEADERS = {
  standard = { "webhook-id", "webhook-timestamp", "webhook-signature" },
  sveltycms = { "x-sveltycms-delivery", "x-sveltycms-timestamp", "x-sveltycms-signature" },
}

---@param headers table
---@param wanted string in lower case
---@return string?
local function find_header(headers, wanted)
  for name, value in pairs(headers) do
    if type(name) == "string" and name:lower() == wanted then
      return (type(value) == "string" or math.type(value) == "integer") and tostring(value) or nil
    end
  end
end

---@param format outbox.WebhookFormat
---@param headers table
---@return outbox.Seal? seal
---@return string? message
local function read_seal(format, headers)
  local values = {}
  for index, name in ipairs(HEADERS[format]) do
    values[index] = find_header(headers, name)
    if not values[index] then
      return nil, ("the header %s is missing"):format(name)
    end
  end
  return { id = values[1], timestamp = values[2], signatures = values[3] }
end

---@param format outbox.WebhookFormat
---@param secrets string[]
---@param seal outbox.Seal
---@param body string
---@return boolean
local function is_signed(format, secrets, seal, body)
  local signed = false
  for _, secret in ipairs(secrets) do
    local expected, problem = core.sign(format, secret, seal.id, seal.timestamp, body)
    if not expected then
      error("verify: " .. problem, 0)
    end
    for given in seal.signatures:gmatch("%S+") do
      signed = core.equal_in_constant_time(given, expected) or signed
    end
  end
  return signed
end

--- The time that the signature covers: the format of SveltyCMS does not sign its headers.
---@param format outbox.WebhookFormat
---@param seal outbox.Seal
---@param body string
---@return number? epoch_ms
local function signed_time(format, seal, body)
  if format == "standard" then
    return seal.timestamp:find("^%d+$") and tonumber(seal.timestamp) * 1000.0 or nil
  end
  local readable, message = pcall(core.decode, body)
  local timestamp = readable and type(message) == "table" and message.timestamp
  return type(timestamp) == "string" and instant.parse(timestamp) or nil
end

---@class outbox.VerifyOptions
---@field format? outbox.WebhookFormat
---@field tolerance_ms? integer how far the request's time may be from now: 300000
---@field now? outbox.Instant

local check_secrets = check.list(signature.check_secret)
local check_options = check.options({
  format = signature.check_format,
  tolerance_ms = check.duration(0),
  now = instant.check,
})

--- Whether a request was signed with the secret, and lately.
---@param secret string|string[] any of them will do
---@param headers table<string, string> their names may be in any case
---@param body string exactly as it arrived
---@param options? outbox.VerifyOptions
---@return true? genuine
---@return string? message
---@return outbox.Code? code
function signature.verify(secret, headers, body, options)
  local secrets = check_secrets(secret, "verify: secret")
  local given = check_options(options, "verify: options")
  local format = given.format or "standard"
  check.string(body, "verify: body")
  local seal, message = read_seal(format, check.table(headers, "verify: headers"))
  if not seal then
    return nil, message, "invalid"
  elseif not is_signed(format, secrets, seal, body) then
    return nil, "no signature matches", "invalid"
  end
  local sent_at, now = signed_time(format, seal, body), given.now or os.time() * 1000
  if not sent_at or math.abs(now - sent_at) > (given.tolerance_ms or 300000) then
    return nil, "the timestamp is too far from now", "invalid"
  end
  return true
end

return signature
