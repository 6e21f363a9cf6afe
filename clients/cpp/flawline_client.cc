#include "flawline_client.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace flawline {
namespace {

v1::Result Failure(const std::string& part_id, v1::Cause cause, const std::string& error) {
  v1::Result result;
  result.set_part_id(part_id);
  result.set_verdict(v1::VERDICT_ERROR);
  result.set_score(std::numeric_limits<float>::quiet_NaN());
  result.set_cause(cause);
  result.set_error(error);
  return result;
}

}  // namespace

Part::Part(const std::shared_ptr<grpc::Channel>& channel, v1::Strip header, std::chrono::milliseconds patience) {
  *request_.mutable_strip() = std::move(header);
  context_.set_deadline(std::chrono::system_clock::now() + patience);
  stream_ = v1::InspectionService::NewStub(channel)->InspectStream(&context_);
}

Part::~Part() {
  if (!finished_) {
    context_.TryCancel();
    stream_->Finish();
  }
}

void Part::Send(const void* pixels, std::size_t bytes, std::uint32_t lines) {
  last_line_ = std::chrono::steady_clock::now();
  v1::Strip& strip = *request_.mutable_strip();
  strip.set_pixels(pixels, bytes);
  // A write that fails leaves the scan incomplete, which Finish reports.
  stream_->Write(request_);
  strip.set_first_line(strip.first_line() + lines);
}

v1::Result Part::Finish() {
  v1::Strip& strip = *request_.mutable_strip();
  strip.clear_pixels();
  strip.set_last(true);
  stream_->WriteLast(request_, grpc::WriteOptions());
  v1::InspectStreamResponse response;
  const bool answered = stream_->Read(&response);
  const std::chrono::duration<float, std::milli> latency = std::chrono::steady_clock::now() - last_line_;
  if (answered) context_.TryCancel();
  const grpc::Status status = stream_->Finish();
  finished_ = true;

  const v1::Result& result = response.result();
  if (!answered || result.part_id() != strip.part_id()) {
    return Failure(strip.part_id(), v1::CAUSE_UNSPECIFIED, "no answer for this part: " + status.error_message());
  }
  if (result.verdict() != v1::VERDICT_ERROR && latency.count() > result.deadline_ms()) {
    return Failure(strip.part_id(), v1::CAUSE_DEADLINE, "the verdict came after its deadline");
  }
  return result;
}

std::vector<std::uint8_t> DecodeMask(const v1::Mask& mask) {
  const std::size_t width = mask.width(), lines = mask.lines(), cell = std::max(mask.cell_px(), 1u);
  const std::size_t columns = (width + cell - 1) / cell, cells = columns * ((lines + cell - 1) / cell);
  std::vector<std::uint8_t> pixels(lines * width);
  std::size_t at = 0;
  for (int i = 0; i < mask.runs_size(); at += mask.runs(i++)) {
    if (i % 2 == 0) continue;
    for (std::size_t c = at; c < std::min(at + mask.runs(i), cells); ++c) {
      const std::size_t top = c / columns * cell, left = c % columns * cell;
      for (std::size_t y = top; y < std::min(top + cell, lines); ++y) {
        std::fill_n(&pixels[y * width + left], std::min(cell, width - left), 255);
      }
    }
  }
  return pixels;
}

}  // namespace flawline
