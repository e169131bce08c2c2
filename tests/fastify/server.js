// Serves `GET /` behind @fastify/rate-limit, with the options given as JSON in the first argument, and prints its port.
// Time stands still until `POST /advance/:ms`. The server ends when its standard input closes.

import rateLimit from '@fastify/rate-limit'
import Fastify from 'fastify'

let now = Date.now()
Date.now = () => now

/** @type {import('@fastify/rate-limit').RateLimitPluginOptions} */
const options = JSON.parse(process.argv[2])

const app = Fastify()
await app.register(rateLimit, options)
app.get('/', async () => 'ok')
app.post('/advance/:ms', { config: { rateLimit: false } }, async (request) => {
  now += Number(/** @type {{ ms: string }} */ (request.params).ms)
  return 'ok'
})

const url = await app.listen({ host: '127.0.0.1', port: 0 })
console.log(new URL(url).port)
process.stdin.on('end', () => process.exit()).resume()
