# Build it in a folder with this example, a package.json that depends on tgc, model.onnx and vocab.txt.

# The first stage has a C compiler, and builds the model's kernels.
FROM node:22-bookworm AS build
WORKDIR /app
COPY package*.json ./
RUN npm install --omit=dev
# List the model's data files here too, if they have other names.
COPY model.onnx* ./
RUN npx --no -- tgc prepare model.onnx -o prepared

# The image that is shipped has none.
FROM node:22-bookworm-slim
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build --chown=node /app/prepared prepared
COPY server.mjs tokenizer.mjs vocab.txt ./
USER node
ENV HOST=0.0.0.0
EXPOSE 8000
CMD ["node", "server.mjs", "prepared", "vocab.txt"]
