// Calls what serve_function.py has left on a server. docs/calling.md says how to run it.
const grpc = require("@grpc/grpc-js");
const { loadSync } = require("@grpc/proto-loader");
const { ADDRESS, TOKEN, PROTOS } = process.env;

const protos = loadSync("teletensor_protocol/v1/service.proto", { includeDirs: [PROTOS] });
const { Teletensor } = grpc.loadPackageDefinition(protos).teletensor.v1;
const server = new Teletensor(ADDRESS, grpc.credentials.createInsecure());
const token = grpc.Metadata.fromHttp2Headers({ authorization: `Bearer ${TOKEN}` });

const request = { context: "flowers", function: "classify", inputs: [{ values: [1, 0.25, 6, 2] }] };
server.Call(request, token, (error, response) => {
  if (error) throw error;
  for (const { name, values } of response.results) console.log(name, values);
});
