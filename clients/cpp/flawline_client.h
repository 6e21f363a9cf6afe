// A small client of a Flawline server, made from inspection.proto alone.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "inspection.grpc.pb.h"

namespace flawline {

// One part, on a stream of its own. Keep the channel for as long as the line runs, and make a Part for each scan.
class Part {
 public:
  // `header` gives part_id, width and pixel_format, and may give model, line, row_stride and deadline_ms.
  // No call blocks beyond `patience` from now, so it must cover the time that the camera takes.
  Part(const std::shared_ptr<grpc::Channel>& channel, v1::Strip header,
       std::chrono::milliseconds patience = std::chrono::seconds(5));
  ~Part();

  // Sends `lines` whole lines. The memory may be reused when it returns.
  void Send(const void* pixels, std::size_t bytes, std::uint32_t lines);

  // Ends the scan, and waits for its result. A lost server and a late answer are VERDICT_ERROR. Call once.
  v1::Result Finish();

 private:
  grpc::ClientContext context_;
  v1::InspectStreamRequest request_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::InspectStreamRequest, v1::InspectStreamResponse>> stream_;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
  bool finished_ = false;
};

// lines × width bytes in reading order: 255 on defects, and 0 elsewhere.
std::vector<std::uint8_t> DecodeMask(const v1::Mask& mask);

}  // namespace flawline
